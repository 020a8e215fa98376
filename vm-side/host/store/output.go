package store

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"sync"
	"time"

	"qubicle/internal/fsutil"
	"qubicle/internal/lock"
	"qubicle/qrexec-services/runproto"
)

// A run's output is kept as packets, in files that are numbered from 1. The last two stay.
const (
	outputName = "output"
	// outputFileSize is half of the most that is kept.
	outputFileSize = 8 << 20
	// packetHeader is the length and the kind of a packet.
	packetHeader = 5
)

func (r *Run) outputDir() string { return filepath.Join(r.dir, outputName) }

// outputFiles returns the numbers of the first and the last file, or zeros.
func (r *Run) outputFiles() (first, last int) {
	entries, _ := os.ReadDir(r.outputDir()) // a run need not have any output
	for _, entry := range entries {
		if n, err := strconv.Atoi(entry.Name()); err == nil {
			first, last = min(cmp.Or(first, n), n), max(last, n)
		}
	}
	return first, last
}

// OutputWriter stores the output of a live run.
type OutputWriter struct {
	dir string
	// held keeps AwaitEnd waiting until this process has ended.
	held *os.File

	mu     sync.Mutex
	file   *os.File
	number int
	size   int
}

// CreateOutput makes the folder for the output.
func (r *Live) CreateOutput() (*OutputWriter, error) {
	if err := os.Mkdir(r.outputDir(), 0o700); err != nil {
		return nil, err
	}
	held, err := lock.Wait(r.outputDir())
	return &OutputWriter{dir: r.outputDir(), held: held}, err
}

// Write stores one packet.
func (w *OutputWriter) Write(kind byte, data []byte) (err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.file == nil || w.size >= outputFileSize {
		_ = os.Remove(filepath.Join(w.dir, strconv.Itoa(w.number-1)))
		file, err := os.OpenFile(filepath.Join(w.dir, strconv.Itoa(w.number+1)), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
		if err != nil {
			return err
		}
		w.file.Close()
		w.file, w.number, w.size = file, w.number+1, 0
	}
	if err := runproto.WritePacket(w.file, kind, data); err != nil {
		_ = w.file.Truncate(int64(w.size)) // half a packet would spoil all that follow
		return err
	}
	w.size += packetHeader + len(data)
	return nil
}

// HasHolder reports whether the run was made by a holder, which has a control socket.
func (r *Run) HasHolder() bool { return fsutil.Exists(r.outputDir()) }

// LastOutput returns when the command last printed something, or the zero time.
func (r *Run) LastOutput() time.Time {
	_, last := r.outputFiles()
	info, err := os.Stat(filepath.Join(r.outputDir(), strconv.Itoa(last)))
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// ReadOutput calls each for every stored packet, and dropped wherever some are no longer
// stored. Unless followInterval is zero, it then looks for more that often, until the run's holder has ended.
func (r *Run) ReadOutput(ctx context.Context, followInterval time.Duration, each func(kind byte, untrustedData []byte) error, dropped func()) error {
	_, lastAtStart := r.outputFiles()
	follow := followInterval > 0
	for number, offset := 1, int64(0); ; {
		// Both are read before the file, so that nothing can be added after they say "no more".
		live := follow && lock.Held(r.outputDir())
		first, last := r.outputFiles()
		if first > number {
			dropped()
			number, offset = first, 0
		}
		read, err := readPackets(filepath.Join(r.outputDir(), strconv.Itoa(number)), offset, each)
		offset += read
		switch {
		case errors.Is(err, fs.ErrNotExist) && number < last: // it has just been removed
		case err != nil && !errors.Is(err, fs.ErrNotExist):
			return err
		case number < last && (follow || number < lastAtStart):
			number, offset = number+1, 0
		case !live:
			return nil
		default:
			select {
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-time.After(followInterval):
			}
		}
	}
}

// readPackets returns how many bytes of whole packets the file has after offset.
func readPackets(path string, offset int64, each func(kind byte, untrustedData []byte) error) (read int64, err error) {
	f, err := os.Open(path)
	if err != nil {
		return 0, err
	}
	defer f.Close()
	for packets := bufio.NewReaderSize(io.NewSectionReader(f, offset, 2*outputFileSize), 64<<10); ; {
		kind, untrustedData, err := runproto.ReadPacket(packets)
		if err == io.EOF || err == io.ErrUnexpectedEOF {
			return read, nil
		}
		if err == nil {
			err = each(kind, untrustedData)
		}
		if err != nil {
			return read, err
		}
		read += packetHeader + int64(len(untrustedData))
	}
}

// AwaitResult waits until the run has ended.
func (r *Run) AwaitResult() { awaitUnlocked(r.dir) }

func awaitUnlocked(dir string) {
	if held, err := lock.Share(dir); err == nil {
		held.Close()
	}
}

// AwaitEnd waits until the run has ended and its holder has done all that it was asked to.
func (r *Run) AwaitEnd() error {
	r.AwaitResult()
	awaitUnlocked(r.outputDir())
	err := r.Reload()
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("run %s ended before any work came back", r.ID)
	}
	return err
}

// Socket names the control socket of a live run.
func (r *Run) Socket() string { return filepath.Join(r.dir, "control.sock") }
