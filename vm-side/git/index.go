package git

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// CopyIndex copies an index. It keeps the file's time, by which git knows the entries that it cannot trust.
func CopyIndex(from, to string) error {
	info, err := os.Stat(from)
	if err != nil {
		return err
	}
	content, err := os.ReadFile(from)
	if err != nil {
		return err
	}
	return errors.Join(os.WriteFile(to, content, 0o666), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

// UpdateIndex gives the index entries, in the form that IndexInfo returns.
func (r Repo) UpdateIndex(entries []string) error {
	return r.Run(Terminated(entries, 0), nil, "update-index", "-z", "--index-info")
}

// IndexInfo returns the lines with which update-index --index-info makes changes.
func IndexInfo(changes []Change) (lines []string) {
	for _, c := range changes {
		lines = append(lines, fmt.Sprintf("%s %s 0\t%s", c.NewMode, c.NewID, c.Path))
	}
	return lines
}

// IndexVersion differs whenever git has written the index of a repository from UserAt.
func (r Repo) IndexVersion() string {
	var stat unix.Stat_t
	_ = unix.Stat(r.gitDir+"/index", &stat) // there is none before the first git add
	return fmt.Sprint(stat.Ino, stat.Size, stat.Ctim)
}
