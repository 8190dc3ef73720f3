package probe

import (
	"bytes"
	"compress/gzip"
	"io"
	"io/fs"
	"os"
)

// Module is an optional part of the kernel.
type Module struct {
	Name   string // as modprobe knows it
	Option string // as the kernel's configuration does
}

// Lacks reports whether the kernel is known to lack a module. It only reads
// files, since asking the kernel would load the module. Where they say
// nothing, as in most containers, the answer is no, and first use tells.
func Lacks(m Module) bool { return m.missing(os.DirFS("/"), release()) }

func (m Module) missing(root fs.FS, release string) bool {
	if _, err := fs.Stat(root, "sys/module/"+m.Name); err == nil {
		return false
	}
	// The index goes first: a module can be configured, yet in a package that is not installed.
	loadable, err := fs.ReadFile(root, "lib/modules/"+release+"/modules.dep")
	builtin, err2 := fs.ReadFile(root, "lib/modules/"+release+"/modules.builtin")
	if err == nil && err2 == nil {
		return !bytes.Contains(append(loadable, builtin...), []byte("/"+m.Name+".ko"))
	}
	config, err := kernelConfig(root)
	return err == nil && !bytes.Contains(config, []byte("\n"+m.Option+"="))
}

func kernelConfig(root fs.FS) ([]byte, error) {
	packed, err := fs.ReadFile(root, "proc/config.gz")
	if err != nil {
		return nil, err
	}
	text, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		return nil, err
	}
	return io.ReadAll(text)
}
