package worktree

import (
	"bytes"
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"qubicle/vm-side/git"
)

// headIndex, in the store, is the index with which the agent's repository starts.
const headIndex = "head-index"

// deriveIndex writes the index from, with changes, to the path to. The other entries keep their time stamps,
// so the first git status need not read every file.
func deriveIndex(store git.Store, from, to string, changes []git.Change) error {
	// With a date in the future, git does not doubt them. That is safe, because nothing has run that could change a file.
	err := errors.Join(git.CopyIndex(from, to), os.Chtimes(to, time.Time{}, time.Now().Add(time.Minute)))
	if err != nil || len(changes) == 0 {
		return err
	}
	return store.WithIndex(to).UpdateIndex(git.IndexInfo(changes))
}

// deriveHeadIndex writes headIndex, unless there is no commit.
func (m checkout) deriveHeadIndex(store git.Store, from string) error {
	if m.Head == "" {
		return nil
	}
	changes, err := store.WithIndex(from).IndexChanges(m.Head)
	if err != nil {
		return err
	}
	return deriveIndex(store, from, store.Dir+"/"+headIndex, changes)
}

// recordWritten gives headIndex the status of files that were written after its entries were made.
func (m checkout) recordWritten(store git.Store, written map[string]*unix.Stat_t) error {
	if m.Head == "" || len(written) == 0 {
		return nil
	}
	uncommitted, err := store.Changes(m.Head, m.Tree)
	if err != nil {
		return err
	}
	for _, c := range uncommitted { // no file is that of its entry
		written[c.Path] = &unix.Stat_t{}
	}
	return recordStatus(store.Dir+"/"+headIndex, store.Format, func(name []byte) (*unix.Stat_t, error) { return written[string(name)], nil })
}

// recordStatus writes the status of files into the index at path, which git could do only by reading them
// again. An entry stays as it is if status, which is called on all processors, returns nil.
// See gitformat-index(5), version 2.
func recordStatus(path string, format git.Format, status func(name []byte) (*unix.Stat_t, error)) error {
	const header, stat, flags = 12, 40, 2
	index, err := os.ReadFile(path)
	if err != nil || !bytes.HasPrefix(index, []byte("DIRC\x00\x00\x00\x02")) {
		return err
	}
	hash := format.NewHash()
	entries, fixed := make([][]byte, binary.BigEndian.Uint32(index[8:])), stat+hash.Size()+flags
	for i, rest := 0, index[header:]; i < len(entries); i++ {
		size := fixed + bytes.IndexByte(rest[fixed:], 0)
		entries[i], rest = rest[:size], rest[(size+8)&^7:]
	}
	var asking errgroup.Group
	asking.SetLimit(runtime.GOMAXPROCS(0))
	for part := range slices.Chunk(entries, 1024) {
		asking.Go(func() error {
			for _, entry := range part {
				s, err := status(entry[fixed:])
				if err != nil {
					return err
				} else if s != nil {
					putStatus(entry, s)
				}
			}
			return nil
		})
	}
	if err := asking.Wait(); err != nil {
		return err
	}
	content := index[:len(index)-hash.Size()]
	hash.Write(content)
	return errors.Join(os.Remove(path), os.WriteFile(path, hash.Sum(content), 0o666)) // ext4 would flush a file that is truncated
}

// putStatus writes the ten numbers with which an entry of the index starts. The mode stays as it is.
func putStatus(entry []byte, s *unix.Stat_t) {
	mode := binary.BigEndian.Uint32(entry[24:])
	for i, number := range []int64{s.Ctim.Sec, s.Ctim.Nsec, s.Mtim.Sec, s.Mtim.Nsec, int64(s.Dev), int64(s.Ino), int64(mode), int64(s.Uid), int64(s.Gid), s.Size} {
		binary.BigEndian.PutUint32(entry[4*i:], uint32(number))
	}
}
