package fsutil

import (
	"iter"
	"path/filepath"
)

// SelfAndParents yields a relative path and then each folder above it.
func SelfAndParents(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for next := name; next != "." && next != "/" && yield(next); {
			next = filepath.Dir(next)
		}
	}
}

// Parents yields the folders above a relative path, the nearest first.
func Parents(name string) iter.Seq[string] { return SelfAndParents(filepath.Dir(name)) }
