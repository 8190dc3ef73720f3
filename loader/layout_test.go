package loader

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/cilium/ebpf/btf"

	"github.com/xdplimit/xdplimit/bpf"
	"github.com/xdplimit/xdplimit/internal/testing/testbed"
	"github.com/xdplimit/xdplimit/maps"
)

// lastingTypes are those in the lasting maps and their tables. Generations, what
// each CPU keeps, and whatever else is in derived maps may change freely.
var lastingTypes = []string{
	"root", "row", "counter_layout", "reason", "table_layout", "memory_block", "memory_flag", "offender_set", "ban_layout",
	"ban_entry", "ban_key", "ban_filter", "host_ban_layout", "bit_hash", "multiplier", "share", "share_key", "share_layout", "listing", "list_layout",
	"connection_block", "connection_state", "connection_flag", "datagrams", "own_macs", "queue_layout", "sliding_layout",
	"entry", "ticket", "ipv6_bound", "shared_layout", "mac_layout", "port_history",
}

// lastingConstants shape the words of lasting tables, though the rest of their enums may change.
var lastingConstants = []string{"TAG_BITS", "BLOCK_HASH_BITS", "MEMORY_TAG_SHIFT", "MEMORY_CHECK_MASK"}

// addJSON describes where a value's fields stand in its JSON.
func (f facts) addJSON(path string, typ reflect.Type) {
	for slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map}, typ.Kind()) {
		typ = typ.Elem()
	}
	if typ.Kind() != reflect.Struct || typ == reflect.TypeFor[time.Time]() {
		f.add("json %s: %s", path, typ.Kind())
		return
	}
	for _, field := range reflect.VisibleFields(typ) {
		key, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if !field.Anonymous && field.IsExported() && key != "-" && key != "fallback" { // which is as "current" is
			f.addJSON(path+"."+cmp.Or(key, field.Name), field.Type)
		}
	}
}

func describeLayout(t *testing.T) facts {
	spec, err := bpf.Spec()
	testbed.Check(t, err)
	f := facts{}
	for _, name := range maps.Lasting {
		if spec.Maps[name] == nil {
			t.Fatalf("the lasting map %s is gone", name)
		}
		f.addMap(name, spec.Maps[name])
	}
	var exports *btf.Struct
	testbed.Check(t, spec.Types.TypeByName("exports", &exports))
	for _, member := range exports.Members {
		if slices.Contains(lastingTypes, member.Name) {
			f.addType(member.Type)
		} else if enum, ok := member.Type.(*btf.Enum); ok {
			lasting := *enum
			lasting.Values = slices.DeleteFunc(slices.Clone(enum.Values), func(v btf.EnumValue) bool { return !slices.Contains(lastingConstants, v.Name) })
			f.addType(&lasting)
		}
	}
	f.addJSON("manifest", reflect.TypeFor[maps.Manifest]())
	f.addJSON("interface", reflect.TypeFor[Interface]())
	f.addJSON("build", reflect.TypeFor[Build]())
	return f
}

// An upgrade runs a new program on the old one's lasting maps, so all that was
// true of those must stay true. A new reason, constant or JSON field does no harm.
func TestLayoutChangesOnlyWithItsNumber(t *testing.T) {
	path, now := fmt.Sprintf("testdata/layout_%d.txt", Layout), describeLayout(t)
	recorded, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		lines := slices.DeleteFunc(now.sorted(), func(fact string) bool { return strings.Contains(fact, "END_OF_") })
		testbed.Check(t, os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644))
		t.Fatalf("layout %d is new: commit %s, which has been written", Layout, path)
	}
	testbed.Check(t, err)
	untrue := slices.DeleteFunc(strings.Split(strings.TrimSpace(string(recorded)), "\n"), func(fact string) bool { return now[fact] })
	if len(untrue) > 0 {
		t.Errorf("the pinned layout has changed: raise Layout and extend loader/upgrade or, if no release has layout %d, delete %s. "+
			"No longer true:\n%s", Layout, path, strings.Join(untrue, "\n"))
	}
}
