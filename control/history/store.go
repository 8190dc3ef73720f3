package history

import (
	"bufio"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/xdplimit/xdplimit/internal/base/statedir"
)

// Store is the history of one network namespace. Its writers must hold the limiter's lock.
type Store struct {
	// A flood can cause any number of bans by rules, and an application any number of vouches.
	// They have files of their own, so that they push out nothing else.
	changes, rules, vouches log
	lists, copies           statedir.Folder
	namespace               string
}

// In returns the history of a namespace, which need not exist yet.
func In(stateDir, namespace string) Store {
	const sub, mebibyte = "history", 1 << 20
	own := regexp.QuoteMeta(namespace)
	series := func(name string, budget int64) log {
		return log{statedir.New(stateDir, sub, own+`\.`+name+`\.\d{9}\.log`), namespace + "." + name, 4 * mebibyte, budget}
	}
	return Store{
		changes: series("changes", 128*mebibyte), rules: series("rules", 32*mebibyte), vouches: series("vouches", 16*mebibyte), namespace: namespace,
		lists:  statedir.New(stateDir, sub, own+`\.[0-9a-f]+\.list`),
		copies: statedir.New(stateDir, sub, own+`\.(by-hand\.yaml|calm)`),
	}
}

// Namespace names the calling thread's network namespace in a way that outlasts a reboot,
// so that limiters that share a state folder do not take each other's bans.
func Namespace() string {
	own, err := os.Stat("/proc/thread-self/ns/net")
	first, firstErr := os.Stat("/proc/1/ns/net")
	if err != nil || firstErr == nil && os.SameFile(own, first) {
		return "host"
	}
	named, _ := filepath.Glob("/run/netns/*")
	for _, path := range named {
		if info, err := os.Stat(path); err == nil && os.SameFile(own, info) {
			return "netns-" + url.QueryEscape(filepath.Base(path))
		}
	}
	if firstErr != nil {
		return "host"
	}
	return "unnamed"
}

// ErrEmpty means that there is no file to add to, so Begin must come first.
var ErrEmpty = errors.New("the history is empty")

// Add returns once a record is on the disk.
func (s Store) Add(r Record) error {
	full, err := s.changes.add(r)
	if full {
		if state, err := s.Now(); err == nil {
			_ = s.Begin(state) // the record is safe, and the next one tries again
		}
	}
	return err
}

// AddRuleBans records bans that a rule made. Only the agent calls it, and needs no lock.
func (s Store) AddRuleBans(r Record) error { return s.rules.addOrBegin(r) }

// addOrBegin is for a log whose files carry nothing over.
func (l log) addOrBegin(r Record) error {
	full, err := l.add(r)
	if errors.Is(err, ErrEmpty) {
		return l.begin(time.Now(), r)
	} else if full {
		return l.begin(time.Now())
	}
	return err
}

// Begin starts a new file, with what is in force.
func (s Store) Begin(state *State) error {
	now := time.Now()
	var records []Record
	if state.Confirmed != nil && state.Confirmed != state.Setting {
		records = append(records, Record{Time: now, Kind: carried, Setting: state.Confirmed})
	}
	return s.changes.begin(now, append(records,
		Record{Time: now, Kind: carried, Setting: state.Setting, ConfirmBy: state.ConfirmBy},
		Record{Time: now, Kind: carriedWaiting, Bans: state.Waiting},
		Record{Time: now, Kind: carriedBans, Bans: state.Bans})...)
}

// End records that the limiter is gone. If it cannot, as on a full disk, it removes
// the log instead, because the bans in it must not come back.
func (s Store) End(r Record) error {
	_ = s.copies.Remove(s.calmName()) // if it stays, that does no harm
	err := s.Add(r)
	if err == nil || errors.Is(err, ErrEmpty) {
		return nil
	}
	names, _ := s.changes.Names()
	for _, name := range names {
		if removeErr := s.changes.Remove(name); removeErr != nil {
			return fmt.Errorf("the saved bans may come back: %w", removeErr)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("the history was removed, to end the bans in it: %w", err)
}

// log is a series of numbered files. Only the last grows, and the oldest go.
type log struct {
	statedir.Folder
	prefix         string
	growth, budget int64 // in bytes: of a file, and of all
}

// add reports whether the file is full. A file may grow by as much again as it
// carried over, so that the cost of carrying is spread over many records.
func (l log) add(r Record) (full bool, err error) {
	names, err := l.Names()
	if len(names) == 0 {
		return false, cmp.Or(err, ErrEmpty)
	}
	last := names[len(names)-1]
	text, err := r.appendTo(nil)
	if err == nil {
		err = l.Append(last, text)
	}
	size := l.Size(last)
	return err == nil && size > l.growth && size > l.growth+2*int64(l.first(last).Bytes), err
}

func (l log) begin(now time.Time, records ...Record) error {
	var body []byte
	names, err := l.Names()
	for _, r := range records {
		if err == nil {
			body, err = r.appendTo(body)
		}
	}
	head, headErr := Record{Time: now, Kind: carried, Bytes: len(body)}.appendTo(nil)
	if err = cmp.Or(err, headErr); err != nil {
		return err
	}
	number := 0
	if len(names) > 0 {
		number, _ = strconv.Atoi(strings.TrimSuffix(strings.TrimPrefix(names[len(names)-1], l.prefix+"."), ".log"))
	}
	name := fmt.Sprintf("%s.%09d.log", l.prefix, number+1)
	if err := l.WriteFile(name, append(head, body...)); err != nil {
		return err
	}
	return prune(l.Folder, append(names, name), l.budget-l.growth)
}

// prune removes the first of the files until the rest fit a budget. The last always stays.
func prune(folder statedir.Folder, names []string, budget int64) (err error) {
	const leastSize = 64 << 10 // which bounds their number too
	for i, name := range slices.Backward(names) {
		if budget -= max(folder.Size(name), leastSize); budget < 0 && i < len(names)-1 {
			err = errors.Join(err, folder.Remove(name))
		}
	}
	return err
}

// first returns a file's first record, or an empty one.
func (l log) first(name string) *Record {
	first := &Record{}
	_, _ = l.read(name, func(r *Record) bool { first = r; return false }) // whoever reads the file tells of its faults
	return first
}

// read visits a file's records until visit returns false. Damage is a warning, beside whatever could be read.
func (l log) read(name string, visit func(*Record) bool) (damage, err error) {
	const longestLine = 64 << 20
	file, err := l.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil // it was pruned meanwhile
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	// A blank line follows each line that was written to its end. Any other bad line was torn by a power
	// cut before its command returned, unless it is among those that the file was made with.
	lines := bufio.NewScanner(io.MultiReader(file, strings.NewReader("\n")))
	damaged, whole, bad, carrying := 0, 0, false, 0
	lines.Buffer(nil, longestLine)
	for more := true; more && lines.Scan(); {
		if bad && len(lines.Bytes()) == 0 {
			damaged++
		}
		inCarried := carrying > 1
		if bad, carrying = false, carrying-len(lines.Bytes())-1; len(lines.Bytes()) == 0 {
			continue
		}
		switch r, err := parseRecord(lines.Bytes()); {
		case errors.Is(err, errNewer):
			damage = fmt.Errorf("part of %s is left out: %w", l.Path(name), err)
		case err != nil && (inCarried || whole == 0):
			damaged++
		case err != nil:
			bad = true
		default:
			carrying = max(carrying, r.Bytes)
			whole, more = whole+1, visit(r)
		}
	}
	if damaged > 0 || whole == 0 && damage == nil || lines.Err() != nil {
		damage = fmt.Errorf("%s is damaged: %d of its records could be read, and the others are left out", l.Path(name), whole)
	}
	return damage, nil
}
