package compiler

import (
	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/policy"
)

// CompileSignatures fills all of out but its lease and its text.
func CompileSignatures(out *bpf.Signatures, signatures []policy.Conditions) error {
	all := make([]*policy.Conditions, len(signatures))
	out.Intricate = 0
	for i := range signatures {
		s := &signatures[i]
		all[i], out.Each[i] = s, bpf.Signature{Payload: compilePattern(s.Payload)}
		to, err := s.To.Entries()
		if err != nil {
			return err
		}
		if len(to) > 1 || len(to) == 1 && len(to[0].Prefixes()) > 1 || len(s.From) > 0 {
			return policy.Invalidf("a signature names no sources and at most one prefix of destinations, unlike %s", s.Describe())
		}
		if len(to) == 1 {
			out.Each[i].To, out.Each[i].HasTo = bpf.PrefixOf(to[0].Prefixes()[0]), 1
		}
		out.Intricate |= bpf.Flag(uint64(1)<<i, s.Payload != nil || len(to) > 0)
	}
	for _, f := range fields {
		f.eachRun(all, func(first, end int, accepting bpf.RuleSet) {
			for entry := first; entry < end; entry++ {
				out.Accepting[entry] = uint8(accepting.Words[0])
			}
		})
	}
	return nil
}
