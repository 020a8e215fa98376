package container

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
	"qubicle/vm-side/sandbox"
)

// Filter makes the files of a hostile image safe to start our own programs in. Those programs
// run first, with more rights than the command gets. So the image must not be able to move a mount
// on top of them with a link, nor to have the dynamic loader add its code to bubblewrap.
type Filter struct {
	// MountPoints are the run's own. An image is loaded again for other ones.
	MountPoints []string
	Limits      runproto.Limits
}

// enginesMountPoints are those that Podman and this package give every container.
var enginesMountPoints = []string{
	"/proc", "/sys", "/dev", "/tmp", "/var/tmp", "/run/.containerenv", "/run/secrets", runproto.Workspace,
	"/etc/ssh", "/etc/hosts", "/etc/hostname", "/etc/resolv.conf", "/etc/passwd", "/etc/group",
}

var removed = []string{path.Dir(sandbox.Guest), "/etc/ld.so.preload"}

// Name returns the name under which the image is kept once it has passed the filter.
func (f Filter) Name(image string) string {
	return fmt.Sprintf("%s+%.8x", image, sha256.Sum256([]byte(strings.Join(slices.Sorted(slices.Values(f.MountPoints)), "\x00"))))
}

func (f Filter) copy(w io.Writer, untrustedTar io.Reader) error {
	err := archive.Write(w, func(out *archive.Writer) error { return f.copyEntries(out, archive.NewReader(untrustedTar, f.Limits)) })
	if _, tooLarge := errors.AsType[archive.TooLargeError](err); tooLarge {
		return fmt.Errorf("%w; raise those in the profile", err)
	}
	return err
}

func (f Filter) copyEntries(out *archive.Writer, in *archive.Reader) error {
	noLinks := map[string]bool{}
	for _, point := range slices.Concat(f.MountPoints, enginesMountPoints) {
		for ; len(point) > 1; point = path.Dir(point) {
			noLinks[point] = true
		}
	}
	// Every entry must lie in a folder that came before it, so none is written through a link.
	digest := func(name string) [32]byte { return sha256.Sum256([]byte(name)) } // a name can be long
	folders := map[[32]byte]bool{digest("/"): true}
	for {
		untrustedHeader, err := in.Next()
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		name, kind := path.Clean("/"+untrustedHeader.Name), untrustedHeader.Typeflag
		isLink := kind == archive.Symlink || kind == archive.HardLink // a hard link can be to a symbolic one
		switch {
		case name == "/" || slices.ContainsFunc(removed, func(dir string) bool { return fsutil.Within(name, dir) }):
			continue
		case isLink && noLinks[name], !isLink && kind != archive.File && kind != archive.Folder, strings.HasPrefix(path.Base(name), ".wh."):
			continue // the last is a deletion to an engine
		case len(name) >= 4096 || !folders[digest(path.Dir(name))] || folders[digest(name)] && kind != archive.Folder:
			return fmt.Errorf("its entry %.200q does not lie in a folder of the image, or replaces one", name)
		case kind == archive.Folder:
			folders[digest(name)] = true
		}
		header := &archive.Header{
			Typeflag: kind, Name: name[1:], Linkname: untrustedHeader.Linkname, Size: untrustedHeader.Size, Mode: untrustedHeader.Mode & 0o7777,
			Uid: untrustedHeader.Uid, Gid: untrustedHeader.Gid, ModTime: untrustedHeader.ModTime,
		}
		const capabilities = "SCHILY.xattr.security.capability"
		if value := untrustedHeader.PAXRecords[capabilities]; value != "" {
			header.PAXRecords = map[string]string{capabilities: value}
		}
		if err := out.Add(header, in); err != nil {
			return err
		}
	}
}
