package control_test

import (
	"errors"
	"testing"
	"time"

	"github.com/xdplimit/xdplimit/control"
	"github.com/xdplimit/xdplimit/control/guard"
	"github.com/xdplimit/xdplimit/internal/demo/lab"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

func TestJoiningIsGuardedAgainstThePolicyThatWillComeBack(t *testing.T) {
	server, client := testbed.Pair(t)
	testbed.Check(t, server.SetGateway(client.IPv4))
	testbed.Check(t, lab.Veth(server.Namespace, "eth1", client.Namespace, "eth1"))
	try := func(a control.Attachment) error {
		return server.Do(func() error {
			l, _, err := control.Attach(server.BPFFS, a)
			if err != nil {
				return err
			}
			return l.Close()
		})
	}
	other := []string{"eth1"}
	testbed.Check(t, try(control.Attachment{Interfaces: other, Edit: control.Replace(testbed.Policy(t, "deny: [192.0.2.2]"))}))
	testbed.Check(t, try(control.Attachment{
		Interfaces: other, Edit: control.Replace(testbed.Policy(t, "deny: [203.0.113.1]")),
		Options: control.Options{ConfirmWithin: time.Hour},
	}))

	err := try(control.Attachment{Interfaces: []string{"eth0"}})
	if _, refused := errors.AsType[*guard.Refusal](err); !refused {
		t.Errorf("joining gives %v, though the fallback denies the interface's gateway", err)
	}
}
