package review

import (
	"cmp"
	"errors"
	"slices"
	"strconv"
	"strings"

	"qubicle/internal/exact"
	"qubicle/vm-side/git"
)

// FileStat describes the change to one file.
type FileStat struct {
	Path exact.String `json:"path"`
	// Status is added, deleted, modified or renamed.
	Status     string       `json:"status"`
	From       exact.String `json:"from,omitempty"`
	Insertions int          `json:"insertions"`
	Deletions  int          `json:"deletions"`
	Binary     bool         `json:"binary,omitempty"`
}

// Totals sums up the changes of a run.
type Totals struct {
	Files      int `json:"files"`
	Insertions int `json:"insertions"`
	Deletions  int `json:"deletions"`
}

// Sum adds stats up.
func Sum(stats []FileStat) Totals {
	totals := Totals{Files: len(stats)}
	for _, stat := range stats {
		totals.Insertions += stat.Insertions
		totals.Deletions += stat.Deletions
	}
	return totals
}

// Stat counts the lines that differ between two trees, as git diff would.
func Stat(store git.Store, from, to string) ([]FileStat, error) {
	changes, err := store.Changes(from, to)
	if err != nil {
		return nil, err
	}
	var large largeFiles
	if slices.ContainsFunc(changes, func(c git.Change) bool { return c.NewMode == git.Absent }) { // which a rename needs
		large, err = findLarge(store, changes)
	}
	if err != nil {
		return nil, err
	}
	records, err := Differ(store).RememberedOfObjects("diff-tree", "-r", "-z", large.renameOption(), "--raw", "--numstat", from, to)
	if err != nil {
		return nil, err
	}
	return parseStats(records)
}

// parseStats reads diff-tree's records. First comes ":modes ids status" with one or
// two paths for each file. Then comes "added deleted path" for each, where a
// rename has an empty path and two more records.
func parseStats(records []string) ([]FileStat, error) {
	errShape := errors.New("git diff-tree printed counts that do not match its list of files")
	stats := []FileStat{}
	for len(records) > 0 && strings.HasPrefix(records[0], ":") {
		_, letter, err := git.ParseRawChange(records[0])
		if err != nil {
			return nil, err
		}
		stat := FileStat{Status: cmp.Or(map[byte]string{'A': "added", 'D': "deleted", 'R': "renamed"}[letter], "modified")}
		if letter == 'R' && len(records) > 1 {
			stat.From, records = exact.String(records[1]), records[1:]
		}
		if len(records) < 2 {
			return nil, errShape
		}
		stat.Path, records = exact.String(records[1]), records[2:]
		stats = append(stats, stat)
	}
	for i := range stats {
		length := 1
		if stats[i].Status == "renamed" {
			length = 3
		}
		if len(records) < length {
			return nil, errShape
		}
		fields := append(strings.SplitN(records[0], "\t", 3), "")
		insertions, insertionsErr := strconv.ParseUint(fields[0], 10, 31)
		deletions, deletionsErr := strconv.ParseUint(fields[1], 10, 31)
		stats[i].Binary = fields[0] == "-" && fields[1] == "-"
		if !stats[i].Binary && errors.Join(insertionsErr, deletionsErr) != nil {
			return nil, errShape
		}
		stats[i].Insertions, stats[i].Deletions, records = int(insertions), int(deletions), records[length:]
	}
	if len(records) > 0 {
		return nil, errShape
	}
	return stats, nil
}

// Differ returns the store configured to produce diffs.
func Differ(store git.Store) git.Repo {
	return store.Configured("core.bigFileThreshold", strconv.Itoa(largestShown))
}
