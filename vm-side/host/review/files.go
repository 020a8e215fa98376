package review

import (
	"bufio"
	"errors"
	"io"
	"strings"

	"qubicle/vm-side/git"
)

// File is the part of a patch that is about one file.
type File struct {
	// From is set if the file was moved.
	Path, From string
	// UntrustedLines follow the line "diff --git". They are nil if the patch was too large.
	UntrustedLines []string
}

// Files returns the diff by files. Only those within the first maxBytes and maxLines of the patch get their lines.
func (d Diff) Files(maxBytes, maxLines int) (files []File, _ error) {
	repo := Differ(d.store).Configured("core.quotePath", "false")
	records, err := repo.List(nil, d.command("--raw", "-z")...)
	for err == nil && len(records) > 1 {
		var letter byte
		_, letter, err = git.ParseRawChange(records[0])
		f := File{Path: records[1]}
		if letter == 'R' && len(records) > 2 {
			f, records = File{Path: records[2], From: records[1]}, records[1:]
		}
		files, records = append(files, f), records[2:]
	}
	if err != nil {
		return nil, err
	}
	errFull := errors.New("the patch is too large")
	err = d.streamPatch(repo, func(untrustedPatch *bufio.Reader) error {
		limited := bufio.NewReader(io.LimitReader(untrustedPatch, int64(maxBytes)))
		for i, header, size := -1, "", 0; ; maxLines-- {
			untrustedLine, err := limited.ReadString('\n')
			size += len(untrustedLine)
			switch {
			case size == maxBytes || maxLines < 0:
				files[max(i, 0)].UntrustedLines = nil
				return errFull
			case err == io.EOF && i == len(files)-1:
				return nil
			case err != nil:
				return err
			case untrustedLine == header: // a file that becomes a link has two parts
			case strings.HasPrefix(untrustedLine, "diff --git ") && i+1 < len(files):
				i, header = i+1, untrustedLine
				files[i].UntrustedLines = []string{}
			case i >= 0:
				files[i].UntrustedLines = append(files[i].UntrustedLines, strings.TrimSuffix(untrustedLine, "\n"))
			}
		}
	}, "--patch")
	if errors.Is(err, errFull) {
		err = nil
	}
	return files, err
}
