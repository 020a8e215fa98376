package project

import (
	"context"
	"strconv"
	"strings"
	"time"

	"qubicle/qrexec-services/runproto"
)

// HasStash reports whether the user has a stash.
func (p Project) HasStash(ctx context.Context) bool {
	return p.GitDir != "" && p.commitOf(ctx, runproto.Stash) != ""
}

// StashedSince returns the paths that are in a stash which was made at or after a time.
func (p Project) StashedSince(ctx context.Context, since time.Time) (paths []string, _ error) {
	repo := p.Repo(ctx)
	listing, err := repo.Output("rev-list", "--walk-reflogs", "--timestamp", "--parents", runproto.Stash)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(listing) {
		fields := strings.Fields(line) // the time, the stash, HEAD, the index and any untracked files
		if seconds, _ := strconv.ParseInt(fields[0], 10, 64); seconds < since.Unix() || len(fields) < 4 {
			continue
		}
		commands := [][]string{{"diff-tree", "-r", "-z", "--name-only", "--no-renames", fields[2], fields[1]}}
		if len(fields) > 4 {
			commands = append(commands, []string{"ls-tree", "-r", "-z", "--name-only", fields[4]})
		}
		for _, args := range commands {
			names, err := repo.List(nil, args...)
			if err != nil {
				return nil, err
			}
			paths = append(paths, names...)
		}
	}
	return paths, nil
}
