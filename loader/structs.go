package loader

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	stdmaps "maps"
	"slices"
	"strings"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/maps"
)

// facts is a set of statements about maps and types, such as the offset of a field.
type facts map[string]bool

func (f facts) add(format string, args ...any) { f[fmt.Sprintf(format, args...)] = true }

func (f facts) sorted() []string { return slices.Sorted(stdmaps.Keys(f)) }

func (f facts) addMap(name string, m *ebpf.MapSpec) {
	f.add("map %s: %s, key %d, value %d, entries %d, flags %#x", name, m.Type, m.KeySize, m.ValueSize, m.MaxEntries, m.Flags)
	if m.InnerMap != nil {
		f.addMap(name+" inner", m.InnerMap)
	}
}

// addType describes a type and those in it. It returns the type's name.
func (f facts) addType(typ btf.Type) string {
	var members []btf.Member
	switch typ := btf.UnderlyingType(typ).(type) {
	case *btf.Int:
		return fmt.Sprint(8*typ.Size, " bits")
	case *btf.Array:
		return fmt.Sprintf("[%d]%s", typ.Nelems, f.addType(typ.Type))
	case *btf.Struct:
		f.add("struct %s: %d bytes", typ.Name, typ.Size)
		members = typ.Members
	case *btf.Union:
		members = typ.Members
	case *btf.Enum:
		for _, v := range typ.Values {
			f.add("enum %s: %s = %d", typ.Name, v.Name, v.Value)
		}
	}
	for _, m := range members {
		f.add("struct %s: %s at %d, %s", typ.TypeName(), m.Name, m.Offset.Bytes(), f.addType(m.Type))
	}
	return typ.TypeName()
}

// structsDigest stands for every map and type that Go and the program share.
// Builds with the same digest can work on each other's maps.
var structsDigest = sync.OnceValues(func() (string, error) {
	spec, err := bpf.Spec()
	if err != nil {
		return "", err
	}
	var exports *btf.Struct
	if err := spec.Types.TypeByName("exports", &exports); err != nil {
		return "", err
	}
	f := facts{}
	for name := range new(maps.Maps).ByName() {
		f.addMap(name, spec.Maps[name])
	}
	f.addType(exports)
	sum := sha256.Sum256([]byte(strings.Join(f.sorted(), "\n")))
	return hex.EncodeToString(sum[:8]), nil
})
