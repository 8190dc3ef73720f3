package policy

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"go4.org/netipx"
)

func inline(t testing.TB, texts ...string) Part {
	t.Helper()
	var entries []netipx.IPRange
	for _, text := range texts {
		entry, err := ParseRange(text)
		if err != nil {
			t.Fatal(err)
		}
		entries = append(entries, entry)
	}
	return Part{Addresses: NewAddresses(entries)}
}

func TestFindNamesTheInnermostEntry(t *testing.T) {
	list := List{inline(t, "10.0.0.0/8"), {File: "/l", Addresses: inline(t, "10.1.0.0/16", "0.0.0.0/0").Addresses}}
	for addr, want := range map[string]string{"10.1.2.3": "10.1.0.0/16 in /l", "::ffff:10.2.0.1": "10.0.0.0/8", "::1": "<nil>"} {
		if got, err := list.Find(netip.MustParseAddr(addr)); fmt.Sprint(got) != want || err != nil {
			t.Errorf("Find(%s) = %v, %v; want %s", addr, got, err, want)
		}
	}
}

// The addresses lie at the top of IPv4, where a step past the end would show.
func TestListEditsAgreeWithASet(t *testing.T) {
	const size = 32
	address := func(i int) netip.Addr { return netip.AddrFrom4([4]byte{255, 255, 255, byte(256 - size + i)}) }
	random := rand.New(rand.NewPCG(2, 2))
	list := List{{File: "/l", Addresses: inline(t, "255.255.255.224/27").Addresses}}
	model := slices.Repeat([]bool{true}, size)
	for step := range 500 {
		adding := random.IntN(2) == 0
		var ranges []netipx.IPRange
		for range 1 + random.IntN(3) {
			first := random.IntN(size)
			last := min(size-1, first+random.IntN(6))
			ranges = append(ranges, netipx.IPRangeFrom(address(first), address(last)))
			copy(model[first:last+1], slices.Repeat([]bool{adding}, size))
		}
		edit := list.Remove
		if adding {
			edit = list.Add
		}
		if err := edit(ranges); err != nil {
			t.Fatal(err)
		}
		for i, want := range model {
			if entry, err := list.Find(address(i)); (entry != nil) != want || err != nil {
				t.Fatalf("step %d: %s is in %v, %v; want %t", step, address(i), entry, err, want)
			}
		}
	}
}
