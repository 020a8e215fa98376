package layer

import (
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"os"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/folders"
	"qubicle/vm-side/git/snapshot"
)

// side is the project or the copy.
type side int

const (
	users side = iota
	copied
)

// stamp changes when a file does. The zero value stands for no file.
type stamp struct {
	Mode                    uint32
	Inode                   uint64
	Size, Modified, Changed int64
}

// stale equals the stamp of no file, so a path that has it counts as changed.
var stale = stamp{Mode: math.MaxUint32}

// stampOf leaves out what a folder's entries change.
func stampOf(e folders.Entry) stamp {
	if e.IsFolder() {
		return stamp{Mode: e.Mode, Inode: e.Inode}
	}
	return stamp{e.Mode, e.Inode, e.Size, e.Modified.Nano(), e.Changed}
}

func stampOfStat(s *unix.Stat_t) stamp {
	return stampOf(folders.Entry{Mode: s.Mode, Size: s.Size, Modified: s.Mtim, Stamp: snapshot.Stamp{Inode: s.Ino, Changed: s.Ctim.Nano()}})
}

func (s stamp) kind() uint32   { return s.Mode & unix.S_IFMT }
func (s stamp) exists() bool   { return s.Mode != 0 }
func (s stamp) isFolder() bool { return s.kind() == unix.S_IFDIR }

// isFile reports whether it is a file or a link, which git can hold.
func (s stamp) isFile() bool { return s.kind() == unix.S_IFREG || s.kind() == unix.S_IFLNK }

// class says which way a path's changes go.
type class byte

const (
	// unknown goes neither way.
	unknown class = iota
	// plain is not ignored, and output is in a folder of exec.output. Both go both ways.
	plain
	output
	// kept is ignored and goes only inward.
	kept
	// hidden never goes inward. A command can have a file of its own there.
	hidden
	// stacked is a large ignored folder, which is shown through an overlay.
	stacked
)

func (c class) goesOutward() bool { return c == plain || c == output }

// listing has the change time of a folder and the number of its entries, when those were last read.
type listing struct{ Changed, Entries int64 }

// node is one path, as it was when both sides last agreed.
type node struct {
	stamps [2]stamp
	listed [2]listing
	// inside is the class of a folder's entries, as far as the folder decides that.
	class, inside class
	// private is set while the copy has a change that does not go outward.
	private  bool
	children map[string]*node
}

func (n *node) isEmpty() bool { return n.stamps == [2]stamp{} && len(n.children) == 0 }

// each calls visit for the nodes below n, a folder before its content. Visit reports whether to go on below one.
func (n *node) each(dir string, visit func(path string, child, parent *node) bool) {
	for name, child := range n.children {
		if path := below(dir, name); visit(path, child, n) {
			child.each(path, visit)
		}
	}
}

func below(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

// state is what a layer knows. Package gob takes too long for the nodes, so it stores only the rest.
type state struct {
	top *node
	// Boot and Settings tell whether the machine has restarted, or the profile has changed.
	Boot, Settings string
	// RulesChanged is set until Open has applied the user's newest ignore rules to every path.
	RulesChanged bool
	NoOverlay    bool
	// Large has the stacked folders, and Repositories the git folders by their working trees.
	Large        map[string]*large
	Repositories map[string]*repository
	// Own has the newest commits that have gone outward.
	Own []string
	// StashRun is the run that holds the stashes of the copy's repository, which are Stashes.
	StashRun string
	Stashes  []runproto.Ref
	// Told has the names of the private paths that the user has heard of.
	Told []string
}

// find returns nil for a path that has no node.
func (s *state) find(path string) *node {
	n := s.top
	for name := range strings.SplitSeq(path, "/") {
		if n != nil && name != "." {
			n = n.children[name]
		}
	}
	return n
}

func (l *Layer) statePath() string { return l.dir + "/state" }

func (l *Layer) stateStamp() stamp {
	var s unix.Stat_t
	_ = unix.Stat(l.statePath(), &s) // a new layer has none
	return stampOfStat(&s)
}

// load reads the state if another process has changed it. Without a state, the layer starts anew.
func (l *Layer) load() error {
	now := l.stateStamp()
	if l.top != nil && now == l.saved {
		return nil
	}
	data, _ := os.ReadFile(l.statePath()) // decode refuses an empty one
	loaded, ok := decode(data)
	if !ok && !l.opening {
		return errors.New("the command's copy of the project has been deleted")
	} else if !ok {
		loaded = state{top: &node{class: plain, inside: plain}}
		for _, name := range []string{"copy", "known", "users"} {
			if err := fsutil.RemoveAll(l.dir + "/" + name); err != nil {
				return err
			}
		}
	}
	l.state, l.saved, l.unsaved = loaded, now, !ok
	if l.Large == nil {
		l.Large = map[string]*large{}
	}
	if l.Repositories == nil {
		l.Repositories = map[string]*repository{}
	}
	return nil
}

// save does not wait for the disk. After a restart, checkSettings has the copy compared again.
func (l *Layer) save() error {
	if !l.unsaved {
		return nil
	}
	var data bytes.Buffer
	if err := gob.NewEncoder(&data).Encode(l.state); err != nil {
		return err
	}
	encoded := l.top.encode(data.Bytes())
	encoded = binary.LittleEndian.AppendUint32(encoded, crc32.ChecksumIEEE(encoded))
	if err := os.WriteFile(l.statePath()+".new", encoded, 0o600); err != nil {
		return err
	} else if err := os.Rename(l.statePath()+".new", l.statePath()); err != nil {
		return err
	}
	l.saved, l.unsaved = l.stateStamp(), false
	return nil
}

// format is part of a layer's name. It must change with the encoding of the state.
const format = 1

func (n *node) encode(data []byte) []byte {
	for i, s := range n.stamps {
		for _, number := range []int64{int64(s.Mode), int64(s.Inode), s.Size, s.Modified, s.Changed, n.listed[i].Changed, n.listed[i].Entries} {
			data = binary.LittleEndian.AppendUint64(data, uint64(number))
		}
	}
	data = append(data, byte(n.class), byte(n.inside), map[bool]byte{true: 1}[n.private])
	for name, child := range n.children {
		if !child.isEmpty() {
			data = child.encode(append(append(data, name...), 0))
		}
	}
	return append(data, 0)
}

func decode(data []byte) (s state, _ bool) {
	end := len(data) - crc32.Size
	if end < 0 || binary.LittleEndian.Uint32(data[end:]) != crc32.ChecksumIEEE(data[:end]) {
		return s, false
	}
	reader := bytes.NewReader(data)
	if gob.NewDecoder(reader).Decode(&s) != nil {
		return s, false
	}
	s.top, _ = decodeNode(data[len(data)-reader.Len():])
	return s, true
}

func decodeNode(data []byte) (_ *node, rest []byte) {
	number := func() uint64 {
		n := binary.LittleEndian.Uint64(data)
		data = data[8:]
		return n
	}
	n := &node{}
	for i := range n.stamps {
		n.stamps[i] = stamp{uint32(number()), number(), int64(number()), int64(number()), int64(number())}
		n.listed[i] = listing{int64(number()), int64(number())}
	}
	n.class, n.inside, n.private, data = class(data[0]), class(data[1]), data[2] == 1, data[3:]
	for data[0] != 0 {
		if n.children == nil {
			n.children = map[string]*node{}
		}
		name, after, _ := bytes.Cut(data, []byte{0})
		n.children[string(name)], data = decodeNode(after)
	}
	return n, data[1:]
}

// checkSettings deals with a changed profile, and with a restart, which may have lost a part of the copy.
func (l *Layer) checkSettings() {
	if settings := fmt.Sprintf("%q", [][]string{config.Strings(l.Profile.Include), config.Strings(l.Profile.Exec.Output), l.guarded}); settings != l.Settings {
		l.Settings, l.RulesChanged, l.unsaved = settings, true, true
		l.discard(".git/hooks")
		for _, r := range l.Repositories {
			r.Given = ""
		}
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, no restart is noticed
	if l.Boot == string(boot) || !l.alone {                   // another process may have changes there
		return
	}
	l.Boot, l.unsaved = string(boot), true
	l.top.each(".", func(path string, n, _ *node) bool {
		if n.stamps[users].isFile() && n.class != hidden && !n.private {
			l.reset(path, n)
		}
		return true
	})
	for _, r := range l.Repositories {
		r.Given = ""
	}
	if unix.Setxattr(l.dir, markerName, nil, 0) != nil { // which an overlay needs
		l.NoOverlay = true
	}
}
