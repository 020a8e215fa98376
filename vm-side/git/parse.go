package git

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"qubicle/internal/syntax"
)

// This file parses what git prints. Git describes hostile objects and folders, so
// each parser returns an error for a record that it does not understand.

// ErrMissing means that a store lacks an object that it should have.
var ErrMissing = errors.New("missing from the store")

func unexpected(command, record string) error {
	return fmt.Errorf("git %s printed %.100q", command, record)
}

func isMode(s string) bool { return len(s) == len(File) && syntax.Digits.Matches(s) }

func isID(s string) bool { return SHA1.IsID(s) || SHA256.IsID(s) }

// parseTreeEntry reads a record of ls-tree -l. Only a blob has a size.
func parseTreeEntry(record string) (e Entry, size int64, err error) {
	about, path, _ := strings.Cut(record, "\t")
	fields := strings.Fields(about)
	if len(fields) != 4 || !isMode(fields[0]) || !isID(fields[2]) || path == "" {
		return Entry{}, 0, unexpected("ls-tree", record)
	}
	e = Entry{path, Mode(fields[0]), fields[2]}
	if fields[1] != "blob" {
		return e, 0, nil
	}
	unsigned, err := strconv.ParseUint(fields[3], 10, 63)
	if err != nil {
		return Entry{}, 0, fmt.Errorf("the content of %.200q is %w", path, ErrMissing)
	}
	return e, int64(unsigned), nil
}

// ParseIndexEntry reads a record of ls-files --stage.
func ParseIndexEntry(record string) (Entry, error) {
	about, path, _ := strings.Cut(record, "\t")
	mode, about, _ := strings.Cut(about, " ")
	id, stage, _ := strings.Cut(about, " ")
	if len(stage) != 1 || !isMode(mode) || !isID(id) || path == "" {
		return Entry{}, unexpected("ls-files", record)
	}
	return Entry{path, Mode(mode), id}, nil
}

// ParseRawChange reads the record that comes before the path of a change in
// diff-tree's raw format. It also returns the status letter, such as M or R.
func ParseRawChange(record string) (c Change, letter byte, err error) {
	about, isRaw := strings.CutPrefix(record, ":")
	fields := strings.Fields(about)
	if !isRaw || len(fields) != 5 || !isMode(fields[0]) || !isMode(fields[1]) || !isID(fields[2]) || !isID(fields[3]) {
		return Change{}, 0, unexpected("diff-tree", record)
	}
	return Change{"", Mode(fields[0]), Mode(fields[1]), fields[2], fields[3]}, fields[4][0], nil
}

// parseBlobHeader reads the line that cat-file --batch prints for the object id.
func parseBlobHeader(line, id string) (size int64, err error) {
	digits, isBlob := strings.CutPrefix(strings.TrimSuffix(line, "\n"), id+" blob ")
	unsigned, err := strconv.ParseUint(digits, 10, 63)
	if !isBlob || err != nil {
		return 0, fmt.Errorf("object %s is %w", id, ErrMissing)
	}
	return int64(unsigned), nil
}

// warningParser finds, in git's stderr, the folders that git could not open.
type warningParser struct {
	unreadable func(folder string)
	line       []byte
}

func (p *warningParser) Write(data []byte) (int, error) {
	for piece := range bytes.Lines(data) {
		p.line = append(p.line, piece[:min(len(piece), maxRecord-len(p.line))]...)
		if piece[len(piece)-1] != '\n' {
			continue
		}
		folder, found := strings.CutPrefix(strings.TrimSuffix(string(p.line), "\n"), "warning: could not open directory '")
		// Git cuts a message off at 4 KiB, and the reason is then lost.
		if end := strings.LastIndex(folder, "': "); end > 0 {
			folder = folder[:end]
		}
		if found && folder != "" {
			p.unreadable(folder)
		}
		p.line = p.line[:0]
	}
	return len(data), nil
}
