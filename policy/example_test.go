package policy_test

import (
	"fmt"
	"log"

	"github.com/xdplimit/xdplimit/policy"
)

func ExampleParse() {
	p, err := policy.Parse([]byte("rules: [{name: dns, protocol: udp, ports: [53], limits: [{rate: 50/s}]}]"), "dns.yaml", "")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(p.Rules[0].Name, p.Rules[0].Limits[0].Rate)
	// Output: dns 50/s
}

// Set makes the edits that the flags of "xdplimit set" make, and Format prints a file that Parse reads back.
func ExamplePolicy_Set() {
	rate, err := policy.ParseRate("1000/s")
	if err != nil {
		log.Fatal(err)
	}
	p := policy.New()
	if err := p.Set(policy.Edit{Rate: rate}); err != nil {
		log.Fatal(err)
	}
	text, err := p.Format()
	if err != nil {
		log.Fatal(err)
	}
	fmt.Print(string(text))
	// Output:
	// mode: enforce
	// admin_ports: [auto]
	// rules:
	//   - name: default
	//     limits:
	//       - {per: source, rate: 1000/s}
}
