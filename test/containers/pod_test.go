//go:build containers

package containers

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"strings"

	"github.com/xdplimit/xdplimit/internal/testing/testbed"
)

// podSpec is what the test's stand-in for the kubelet heeds.
type podSpec struct {
	HostNetwork, HostPID bool
	ServiceAccountName   string
	SecurityContext      struct{ SupplementalGroups []int }
	Containers           []struct {
		Args            []string
		Env             []struct{ Name, Value string }
		VolumeMounts    []struct{ Name, MountPath string }
		SecurityContext struct {
			ReadOnlyRootFilesystem bool
			Capabilities           struct{ Add []string }
		}
	}
}

type object = map[string]any

// unpackImage reads the archive with the tools that users have.
func (c *cluster) unpackImage() {
	archive, err := filepath.Abs("../../.cache/test/image.tar")
	testbed.Check(c.t, err)
	c.run("skopeo --insecure-policy copy oci-archive:" + archive + " oci:image:it")
	c.run("umoci unpack --image image:it bundle")
	c.write("image.json", c.read("bundle/config.json"))
}

func (c *cluster) syncConfigMap() {
	var files struct{ Data map[string]string }
	c.get("configmap/xdplimit", &files)
	for name, text := range files.Data {
		c.write("policy/"+name, text)
	}
}

// startPod runs the DaemonSet's pod under runc until stop is called.
func (c *cluster) startPod() (stop func()) {
	var set struct {
		Spec struct{ Template struct{ Spec podSpec } }
	}
	c.get("daemonset/xdplimit", &set)
	pod := set.Spec.Template.Spec
	c.syncConfigMap()
	c.write("account/token", c.run("kubectl create token "+pod.ServiceAccountName))
	c.write("account/ca.crt", c.read("apiserver.crt"))
	c.write("account/namespace", "kube-system")
	c.write("socket/.keep", "")
	config, err := json.Marshal(c.runtimeConfig(pod))
	testbed.Check(c.t, err)
	c.write("bundle/config.json", string(config))

	runc := c.command("runc --root runc run --bundle bundle xdplimit-test")
	said := start(c.t, runc)
	c.t.Cleanup(func() { _ = c.command("runc --root runc delete --force xdplimit-test").Run() })
	testbed.Eventually(c.t, "the agent to be ready", func() bool { return strings.Contains(said(), "msg=ready") })
	return func() {
		c.run("runc --root runc kill xdplimit-test TERM")
		testbed.Check(c.t, runc.Wait())
		if strings.Contains(said(), "level=ERROR") {
			c.t.Errorf("the agent said:\n%s", said())
		}
	}
}

func (c *cluster) runtimeConfig(pod podSpec) object {
	var image struct{ Process struct{ Args, Env []string } }
	testbed.Check(c.t, json.Unmarshal([]byte(c.read("image.json")), &image))
	container := pod.Containers[0]
	env := slices.Concat(image.Process.Env, []string{"KUBERNETES_SERVICE_HOST=127.0.0.1", "KUBERNETES_SERVICE_PORT=6443"})
	for _, variable := range container.Env {
		env = append(env, variable.Name+"="+variable.Value)
	}
	var added []string
	for _, name := range container.SecurityContext.Capabilities.Add {
		added = append(added, "CAP_"+name)
	}
	bind := func(from, to string) object {
		return object{"source": from, "destination": to, "type": "bind", "options": []string{"bind"}}
	}
	mounts := []object{
		{"destination": "/proc", "type": "proc"}, {"destination": "/dev", "type": "tmpfs"},
		{"destination": "/sys", "type": "sysfs", "options": []string{"ro"}},
		bind(c.dir+"/account", "/var/run/secrets/kubernetes.io/serviceaccount"),
	}
	volumes := map[string]string{"policy": c.dir + "/policy", "socket": c.dir + "/socket", "bpf": c.node.BPFFS, "state": c.node.StateDir}
	for _, mount := range container.VolumeMounts {
		mounts = append(mounts, bind(volumes[mount.Name], mount.MountPath))
	}
	var namespaces []object
	for kind, shared := range map[string]bool{"mount": false, "ipc": false, "network": pod.HostNetwork, "pid": pod.HostPID} {
		if !shared {
			namespaces = append(namespaces, object{"type": kind})
		}
	}
	return object{
		"ociVersion": "1.0.2", "mounts": mounts, "linux": object{"namespaces": namespaces},
		"root": object{"path": "rootfs", "readonly": container.SecurityContext.ReadOnlyRootFilesystem},
		"process": object{
			"args": slices.Concat(image.Process.Args[:1], container.Args), "env": env, "cwd": "/", "noNewPrivileges": true,
			"user":         object{"additionalGids": pod.SecurityContext.SupplementalGroups},
			"capabilities": object{"bounding": added, "effective": added, "permitted": added},
		},
	}
}
