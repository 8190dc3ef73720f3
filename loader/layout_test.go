package loader

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	stdmaps "maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"github.com/google/go-cmp/cmp"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/internal/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

// description lists what one binary leaves pinned for the next.
type description struct {
	strings.Builder
	seen map[any]bool
}

func (d *description) isNew(key any) bool {
	defer func() { d.seen[key] = true }()
	return !d.seen[key]
}

func (d *description) addMap(name string, m *ebpf.MapSpec) {
	fmt.Fprintf(d, "map %s: %s, key %d, value %d, entries %d, flags %#x\n", name, m.Type, m.KeySize, m.ValueSize, m.MaxEntries, m.Flags)
	if m.InnerMap != nil {
		d.addMap(name+" inner", m.InnerMap)
	}
}

// addC describes a type and those in it. It returns the type's name.
func (d *description) addC(typ btf.Type) string {
	var lines []string
	switch typ := btf.UnderlyingType(typ).(type) {
	case *btf.Int:
		return fmt.Sprint(8*typ.Size, " bits")
	case *btf.Array:
		return fmt.Sprintf("[%d]%s", typ.Nelems, d.addC(typ.Type))
	case *btf.Struct:
		lines = append(lines, fmt.Sprintf("struct %s: %d bytes", typ.Name, typ.Size))
		for _, m := range typ.Members {
			lines = append(lines, fmt.Sprintf("%s at %d: %s", m.Name, m.Offset.Bytes(), d.addC(m.Type)))
		}
	case *btf.Enum:
		lines = append(lines, "enum "+typ.Name)
		for _, v := range typ.Values {
			lines = append(lines, fmt.Sprint(v.Name, " = ", v.Value))
		}
	}
	if d.isNew(typ.TypeName()) {
		fmt.Fprintln(d, strings.Join(lines, "\n\t"))
	}
	return typ.TypeName()
}

func (d *description) addJSON(typ reflect.Type) {
	for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map}, typ.Kind()) {
		typ = typ.Elem()
	}
	if typ.Kind() != reflect.Struct || typ == reflect.TypeFor[time.Time]() || !d.isNew(typ) {
		return
	}
	fmt.Fprintln(d, "json", typ)
	fields := slices.DeleteFunc(reflect.VisibleFields(typ), func(f reflect.StructField) bool { return f.Anonymous || !f.IsExported() })
	for _, f := range fields {
		fmt.Fprintf(d, "\t%s %s %q\n", f.Name, f.Type, f.Tag.Get("json"))
	}
	for _, f := range fields {
		d.addJSON(f.Type)
	}
}

func describeLayout(t *testing.T) string {
	spec, err := bpf.Spec()
	testbed.Check(t, err)
	d := &description{seen: map[any]bool{}}
	for _, name := range slices.Sorted(stdmaps.Keys(new(maps.Maps).ByName())) {
		d.addMap(name, spec.Maps[name])
	}
	var exports *btf.Struct
	testbed.Check(t, spec.Types.TypeByName("exports", &exports))
	for _, member := range exports.Members {
		d.addC(member.Type)
	}
	for _, value := range []any{maps.Manifest{}, Interface{}, Build{}} {
		d.addJSON(reflect.TypeOf(value))
	}
	return d.String()
}

// An upgrade runs a new program on the old one's maps. With another layout
// under the same number, it would misread them.
func TestLayoutChangesOnlyWithItsNumber(t *testing.T) {
	path, got := fmt.Sprintf("testdata/layout_%d.txt", Layout), describeLayout(t)
	want, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		testbed.Check(t, os.WriteFile(path, []byte(got), 0o644))
		t.Fatalf("layout %d is new: commit %s, which has been written", Layout, path)
	}
	testbed.Check(t, err)
	if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(got, "\n")); diff != "" {
		t.Errorf("the pinned layout has changed: raise Layout or, if no release has layout %d, delete %s (-was +is):\n%s", Layout, path, diff)
	}
}

// The sample was taken from a running limiter, and is never to be edited.
func TestStoredManifestStillOpens(t *testing.T) {
	stored, err := os.ReadFile("testdata/manifest_1.json")
	testbed.Check(t, err)
	var manifest maps.Manifest
	testbed.Check(t, json.Unmarshal(stored, &manifest))
	for _, g := range []*maps.Generation{manifest.Current, manifest.Fallback} {
		testbed.Check(t, g.Policy.Validate())
	}
	if got := manifest.Current.Policy.Hash(); got != manifest.Current.Origin.Hash {
		t.Errorf("the policy's hash is now %s, so it would seem to have drifted from %s", got, manifest.Current.Origin.Hash)
	}

	again, err := json.Marshal(&manifest)
	testbed.Check(t, err)
	var want bytes.Buffer
	testbed.Check(t, json.Compact(&want, stored))
	if diff := cmp.Diff(want.String(), string(again)); diff != "" {
		t.Errorf("reading the manifest changes it (-stored +read):\n%s", diff)
	}
}
