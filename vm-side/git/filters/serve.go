package filters

import (
	"bufio"
	"cmp"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"qubicle/vm-side/git"
)

// maxPayload is the most that one of git's packets holds.
const maxPayload = 65516

// Serve implements git's long-running filter protocol on stdin and stdout. See
// gitattributes(5).
func Serve() error {
	repo := git.User(context.Background(), ".")
	gitDir, err := repo.Output("rev-parse", "--git-common-dir")
	if err != nil {
		return err
	}
	var t table
	data, err := os.ReadFile(filepath.Join(gitDir, TableName))
	if err == nil {
		err = json.Unmarshal(data, &t)
	}
	if err != nil {
		return err
	}
	// Git sends all of a file before it reads any of the answer.
	spool, err := os.CreateTemp("", "qubicle-filter-")
	if err != nil {
		return err
	}
	defer spool.Close()
	if err := os.Remove(spool.Name()); err != nil {
		return err
	}
	s := server{repo: repo, format: t.Format, other: t.index(), spool: spool, in: bufio.NewReader(os.Stdin), out: bufio.NewWriter(os.Stdout)}
	return s.serve()
}

// lookup is the key for finding the other form of some content. A key with an empty path
// matches a file that has been moved or copied.
type lookup struct{ command, path, id string }

func (t table) index() map[lookup]string {
	other := map[lookup]string{}
	for _, f := range t.Files {
		for _, path := range []string{string(f.Path), ""} {
			other[lookup{"clean", path, f.Working}], other[lookup{"smudge", path, f.Stored}] = f.Stored, f.Working
		}
	}
	return other
}

type server struct {
	repo   git.Repo
	format git.Format
	other  map[lookup]string
	spool  *os.File
	in     *bufio.Reader
	out    *bufio.Writer
}

func (s server) serve() error {
	for _, greeting := range [][]string{{"git-filter-server", "version=2"}, {"capability=clean", "capability=smudge"}} {
		if _, err := readFields(s.in); err != nil {
			return err
		}
		if err := s.send(greeting...); err != nil {
			return err
		}
	}
	for {
		fields, err := readFields(s.in)
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if err := s.answer(fields["command"], fields["pathname"]); err != nil {
			return err
		}
	}
}

func (s server) answer(command, path string) error {
	var size int64
	err := eachPacket(s.in, func(payload []byte) error {
		n, err := s.spool.WriteAt(payload, size)
		size += int64(n)
		return err
	})
	hash := s.format.NewBlobHash(size)
	_, readErr := io.Copy(hash, io.NewSectionReader(s.spool, 0, size))
	if err := errors.Join(err, readErr); err != nil {
		return err
	}
	if err := s.send("status=success"); err != nil {
		return err
	}
	id := hex.EncodeToString(hash.Sum(nil))
	if other := cmp.Or(s.other[lookup{command, path, id}], s.other[lookup{command, "", id}]); other != "" {
		err = s.repo.Run(nil, packets{s.out}, "cat-file", "blob", other)
	} else {
		_, err = io.Copy(packets{s.out}, io.NewSectionReader(s.spool, 0, size))
	}
	if err != nil {
		return err
	}
	return errors.Join(s.send(), s.send()) // the end of the content, and no new status
}

// send writes a packet for each line, and then a flush packet.
func (s server) send(lines ...string) error {
	for _, line := range lines {
		fmt.Fprintln(packets{s.out}, line)
	}
	fmt.Fprint(s.out, "0000")
	return s.out.Flush()
}

// packets wraps the data written to it in git's pkt-line format.
type packets struct{ w io.Writer }

func (p packets) Write(data []byte) (int, error) {
	for payload := range slices.Chunk(data, maxPayload) {
		if _, err := fmt.Fprintf(p.w, "%04x%s", len(payload)+4, payload); err != nil {
			return 0, err
		}
	}
	return len(data), nil
}

// eachPacket calls each for every packet up to the next flush packet.
func eachPacket(r io.Reader, each func(payload []byte) error) error {
	for {
		var header [4]byte
		if _, err := io.ReadFull(r, header[:]); err != nil {
			return err
		}
		size, err := strconv.ParseUint(string(header[:]), 16, 16)
		if err != nil || size > 0 && size < 4 {
			return fmt.Errorf("%q does not start a packet of git's", header)
		} else if size == 0 {
			return nil
		}
		payload := make([]byte, size-4)
		if _, err := io.ReadFull(r, payload); err != nil {
			return err
		}
		if err := each(payload); err != nil {
			return err
		}
	}
}

func readFields(r io.Reader) (map[string]string, error) {
	fields := map[string]string{}
	return fields, eachPacket(r, func(line []byte) error {
		key, value, _ := strings.Cut(strings.TrimSuffix(string(line), "\n"), "=")
		fields[key] = value
		return nil
	})
}
