package review

import (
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
	records, err := Differ(store).List(nil, "diff-tree", "-r", "-z", "--find-renames", "--raw", "--numstat", from, to)
	stats := []FileStat{}
	// First comes ":modes ids status" with one or two paths for each file, then
	// "added deleted path" for each, with a rename's two paths apart.
	for counted := 0; len(records) > 0 && err == nil; records = records[1:] {
		if record := records[0]; record[0] == ':' {
			letter := record[strings.LastIndexByte(record, ' ')+1]
			stat := FileStat{Status: "modified"}
			switch letter {
			case 'A':
				stat.Status = "added"
			case 'D':
				stat.Status = "deleted"
			case 'R':
				stat.Status, stat.From, records = "renamed", exact.String(records[1]), records[1:]
			}
			stat.Path, records = exact.String(records[1]), records[1:]
			stats = append(stats, stat)
			continue
		}
		fields, stat := strings.SplitN(records[0], "\t", 3), &stats[counted]
		stat.Binary = fields[0] == "-"
		stat.Insertions, _ = strconv.Atoi(fields[0])
		stat.Deletions, _ = strconv.Atoi(fields[1])
		if counted++; stat.From != "" {
			records = records[2:]
		}
	}
	return stats, err
}

// Differ returns the store set up to show diffs.
func Differ(store git.Store) git.Repo {
	return store.Configured("core.bigFileThreshold", strconv.Itoa(largestShown))
}
