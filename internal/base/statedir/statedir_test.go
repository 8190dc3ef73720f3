package statedir

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sys/unix"
)

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

func everything(t *testing.T, dir string) (names []string) {
	t.Helper()
	entries, err := os.ReadDir(dir)
	must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

func TestWhatIsForeignIsNeitherSeenNorTouched(t *testing.T) {
	f := New(t.TempDir(), "kind", `[a-z]\.txt`)
	must(t, f.WriteFile("a.txt", []byte("ours")), os.WriteFile(f.Path("blocked.txt"), []byte("theirs"), 0o600),
		os.Symlink("blocked.txt", f.Path("l.txt")), os.Symlink("absent", f.Path("m.txt")),
		os.Mkdir(f.Path("d.txt"), 0o700), unix.Mkfifo(f.Path("p.txt"), 0o600))
	before := everything(t, f.Path(""))
	for _, name := range []string{"blocked.txt", "l.txt", "m.txt", "d.txt", "p.txt", "../kind/a.txt", "a.txt\n"} {
		_, read := f.ReadFile(name)
		_, lock := f.Lock(name, 0)
		if read == nil || lock == nil || f.WriteFile(name, nil) == nil || f.Touch(name, time.Now()) == nil || !f.Time(name).IsZero() {
			t.Errorf("%q is used", name)
		}
		_ = f.Remove(name)
	}
	names, err := f.Names()
	theirs, _ := os.ReadFile(f.Path("l.txt"))
	if after := everything(t, f.Path("")); err != nil || !slices.Equal(names, []string{"a.txt"}) || !slices.Equal(before, after) || string(theirs) != "theirs" {
		t.Errorf("it sees %q (%v), and left %q of %q", names, err, after, before)
	}
}

func TestOnlyTheStateFolderItselfMayBeALink(t *testing.T) {
	top, elsewhere, link := t.TempDir(), t.TempDir(), filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(top, link), os.Symlink(elsewhere, filepath.Join(top, "linked")), os.WriteFile(filepath.Join(elsewhere, "a"), nil, 0o600))
	must(t, New(link, "", "a").WriteFile("a", nil), New(link, "real", "a").WriteFile("a", nil))
	f := New(top, "linked", "a|b")
	names, err := f.Names()
	if !errors.Is(err, errLinked) || names != nil || f.Remove("a") == nil || f.WriteFile("b", nil) == nil || !slices.Equal(everything(t, elsewhere), []string{"a"}) {
		t.Errorf("a link was followed: %q, %v", names, err)
	}
}

func TestAWriteIsWholeAndPrivateOrLeavesNoTrace(t *testing.T) {
	f := New(filepath.Join(t.TempDir(), "new"), "kind", "a")
	must(t, f.WriteFile("a", []byte("good")))
	err := f.Write("a", func(file *os.File) error { _, _ = file.WriteString("ha"); return unix.ENOSPC })
	kept, _ := f.ReadFile("a")
	if !errors.Is(err, unix.ENOSPC) || string(kept) != "good" || len(everything(t, f.Path(""))) != 1 {
		t.Errorf("got %v, %q and %q", err, kept, everything(t, f.Path("")))
	}
	for _, path := range []string{f.top, f.Path(""), f.Path("a")} {
		if info, err := os.Stat(path); err != nil || info.Mode()&0o077 != 0 {
			t.Errorf("others can use %s (%v)", path, err)
		}
	}
}

func TestWhatACrashLeftIsRemovedLater(t *testing.T) {
	f, now := New(t.TempDir(), "", "a"), time.Now()
	must(t, os.WriteFile(f.Path(".a123"), nil, 0o600), os.WriteFile(f.Path(".a.swp"), nil, 0o600), f.WriteFile("a", nil))
	if got := everything(t, f.top); len(got) != 3 {
		t.Errorf("a write in progress was removed: %q", got)
	}
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(time.Until(now) + 2*time.Hour)
		must(t, f.WriteFile("a", nil))
	})
	if got := everything(t, f.top); !slices.Equal(got, []string{".a.swp", "a"}) {
		t.Errorf("it left %q", got)
	}
}
