package snapshot

import (
	"bytes"
	"encoding/gob"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/cache"
	"qubicle/vm-side/git"
)

// Stamp differs after any change to a file, once the file system's clock has advanced. No
// process without privileges can set a change time.
type Stamp struct {
	Inode   uint64
	Changed int64
}

// StampOf returns the stamp of what stat describes.
func StampOf(stat *unix.Stat_t) Stamp { return Stamp{stat.Ino, stat.Ctim.Nano()} }

// Settled returns the change time before which a stamp can be relied on. A newer file could
// be changed again within one tick of the file system's clock.
func Settled() int64 { return time.Now().Add(-2 * time.Second).UnixNano() }

// KeepsChangeTimes reports whether the file system of fd is known to update a file's change
// time at every write. tmpfs, for one, misses writes through a mapping.
func KeepsChangeTimes(fd int) bool {
	var stat unix.Statfs_t
	return unix.Fstatfs(fd, &stat) == nil &&
		slices.Contains([]uint32{unix.EXT4_SUPER_MAGIC, unix.XFS_SUPER_MAGIC, unix.BTRFS_SUPER_MAGIC}, uint32(stat.Type))
}

// maxRemembered bounds the memory that Hashes take.
const maxRemembered = 250_000

// Hashes has the blob IDs of the files of one file system, so that they need not be read again.
type Hashes map[Stamp]string

// Save writes the hashes to a file.
func (h Hashes) Save(file cache.Entry) error {
	var encoded bytes.Buffer
	if err := gob.NewEncoder(&encoded).Encode(h); err != nil {
		return err
	}
	return file.Save(encoded.Bytes())
}

// memory is what a Folder knows of its files' hashes.
type memory struct {
	device  uint64
	settled int64
	// earlier is read only if a hash is needed.
	earlier func() Hashes

	mu      sync.Mutex
	current Hashes
	// read is the cost of the files of current that earlier lacks.
	read int64
}

// Remember makes a Listing of f skip reading the files whose hashes are saved at path, if the file
// system's change times can be relied on.
func (f *Folder) Remember(path string) {
	var root unix.Stat_t
	if unix.Fstat(f.fd, &root) != nil || !KeepsChangeTimes(f.fd) {
		return
	}
	f.memory = &memory{device: root.Dev, settled: Settled(), current: Hashes{}}
	f.memory.earlier = sync.OnceValue(func() (hashes Hashes) {
		if saved, _ := os.ReadFile(path); gob.NewDecoder(bytes.NewReader(saved)).Decode(&hashes) != nil {
			return nil
		}
		return hashes
	})
}

// forget spares reading the saved hashes, where few files are to be hashed.
func (m *memory) forget() {
	if m != nil {
		m.earlier = func() Hashes { return nil }
	}
}

// worthSaving is how many bytes take as long to hash as the hashes of one file take to save. Opening a file counts as perFile.
const worthSaving, perFile = 256, 16 << 10

// Learnt returns the hashes that f has used or computed, or nil if the saved ones are nearly as good.
func (f *Folder) Learnt() Hashes {
	if m := f.memory; m != nil && m.read > worthSaving*int64(10_000+len(m.current)) {
		return m.current
	}
	return nil
}

// reliable returns the stamp of a file, or an empty one if the file could change and keep that.
func (m *memory) reliable(stat *unix.Stat_t) Stamp {
	if m == nil || stat.Dev != m.device || stat.Ctim.Nano() >= m.settled {
		return Stamp{}
	}
	return StampOf(stat)
}

// find returns "" for a file that has to be read.
func (m *memory) find(stamp Stamp, format git.Format) string {
	if stamp == (Stamp{}) {
		return ""
	}
	m.mu.Lock()
	id := m.current[stamp]
	m.mu.Unlock()
	if id == "" && format.IsID(m.earlier()[stamp]) {
		id = m.earlier()[stamp]
		m.add(stamp, 0, id)
	}
	return id
}

func (m *memory) add(stamp Stamp, size int64, id string) {
	if stamp == (Stamp{}) {
		return
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.current) < maxRemembered {
		m.current[stamp] = id
		if m.earlier()[stamp] != id {
			m.read += perFile + size
		}
	}
}

// HashAhead uses the time until stop is closed to learn the hashes of the listed files.
func (l *Listing) HashAhead(stop <-chan struct{}) {
	const size = 256
	readErr := l.buffer.Flush() // a snapshot meets each error again
	var batch []git.Entry
	for r := range l.records(&readErr) {
		select {
		case <-stop:
			return
		default:
		}
		if r.stamp() != (Stamp{}) {
			batch = append(batch, l.entry(r))
		}
		if len(batch) == size {
			_, batch = l.Folder.Hash(l.format, batch), batch[:0]
		}
	}
}
