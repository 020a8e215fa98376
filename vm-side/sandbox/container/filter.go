package container

import (
	"archive/tar"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strings"

	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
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
	noLinks := map[string]bool{}
	for _, point := range slices.Concat(f.MountPoints, enginesMountPoints) {
		for ; len(point) > 1; point = path.Dir(point) {
			noLinks[point] = true
		}
	}
	// Every entry must lie in a folder that came before it, so none is written through a link.
	digest := func(name string) [32]byte { return sha256.Sum256([]byte(name)) } // a name can be long
	folders, room := map[[32]byte]bool{digest("/"): true}, f.Limits
	in, out := tar.NewReader(untrustedTar), tar.NewWriter(w)
	for {
		untrustedHeader, err := in.Next()
		if err == io.EOF {
			return out.Close()
		} else if err != nil {
			return err
		}
		room.Files, room.Size = room.Files-1, room.Size-max(untrustedHeader.Size, 0)
		name, kind := path.Clean("/"+untrustedHeader.Name), untrustedHeader.Typeflag
		isLink := kind == tar.TypeSymlink || kind == tar.TypeLink // a hard link can be to a symbolic one
		switch {
		case room.Files < 0 || room.Size < 0:
			return errors.New("it holds more than max_size or max_files allows; raise those in the profile")
		case name == "/" || slices.ContainsFunc(removed, func(dir string) bool { return fsutil.Within(name, dir) }):
			continue
		case isLink && noLinks[name], !isLink && kind != tar.TypeReg && kind != tar.TypeDir, strings.HasPrefix(path.Base(name), ".wh."):
			continue // the last is a deletion to an engine
		case len(name) >= 4096 || !folders[digest(path.Dir(name))] || folders[digest(name)] && kind != tar.TypeDir:
			return fmt.Errorf("its entry %.200q does not lie in a folder of the image, or replaces one", name)
		case kind == tar.TypeDir:
			folders[digest(name)] = true
		}
		header := &tar.Header{
			Typeflag: kind, Name: name[1:], Linkname: untrustedHeader.Linkname, Size: untrustedHeader.Size, Mode: untrustedHeader.Mode & 0o7777,
			Uid: untrustedHeader.Uid, Gid: untrustedHeader.Gid, ModTime: untrustedHeader.ModTime,
		}
		const capabilities = "SCHILY.xattr.security.capability"
		if value := untrustedHeader.PAXRecords[capabilities]; value != "" {
			header.PAXRecords = map[string]string{capabilities: value}
		}
		if err := out.WriteHeader(header); err != nil {
			return err
		}
		if _, err := io.Copy(out, in); err != nil {
			return err
		}
	}
}
