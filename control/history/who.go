package history

import (
	"cmp"
	"fmt"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// Who says who made a change. It has no arguments of any command, since those may hold secrets.
type Who struct {
	User    string `json:"user,omitempty"`    // who logged in, even after sudo
	Program string `json:"program,omitempty"` // such as "xdplimit ban"
	Parent  string `json:"parent,omitempty"`  // what ran that, shells aside
	Via     string `json:"via,omitempty"`     // what the program acted for, such as the fleet
}

var program = filepath.Base(os.Args[0])

// NameProgram gives this process a better name than its file's. Call it before any change.
func NameProgram(name string) { program = name }

// Self describes this process.
var Self = sync.OnceValue(func() Who { return Who{User: loginName(), Program: program, Parent: parentName()} })

// loginName prefers the kernel's record of the login, which no variable can change.
func loginName() string {
	const nobodyLoggedIn = "4294967295"
	text, _ := os.ReadFile("/proc/self/loginuid")
	id := string(text)
	if id == "" || id == nobodyLoggedIn || id == "0" {
		if name := os.Getenv("SUDO_USER"); name != "" {
			return name
		}
		id = strconv.Itoa(os.Getuid())
	}
	if account, err := user.LookupId(id); err == nil {
		return account.Username
	}
	return "user " + id
}

var goBetweens = []string{"sh", "bash", "dash", "ash", "zsh", "fish", "sudo", "su", "doas", "env", "xargs", "timeout"}

func parentName() string {
	for id := os.Getppid(); id > 0; {
		text, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", id))
		field := func(name string) string {
			_, rest, _ := strings.Cut("\n"+string(text), "\n"+name+":\t")
			value, _, _ := strings.Cut(rest, "\n")
			return value
		}
		if name := field("Name"); !slices.Contains(goBetweens, name) {
			return name
		}
		id, _ = strconv.Atoi(cmp.Or(field("PPid"), "0"))
	}
	return ""
}
