package snapshot

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/runproto"
)

// maxListed is how many files or folders an error lists.
const maxListed = 5

// Sized is a path with its size.
type Sized struct {
	Path string
	Size config.Size
}

// Tally counts files against runproto.Limits, and remembers the largest files and fullest
// folders for the error message.
type Tally struct {
	Files     int
	Size      config.Size
	Largest   []Sized
	perFolder map[string]int // files by top folder
}

// Add counts one file.
func (t *Tally) Add(path string, size int64) {
	t.Files++
	t.Size += config.Size(size)
	if len(t.Largest) < maxListed || config.Size(size) > t.Largest[maxListed-1].Size {
		t.Largest = append(t.Largest, Sized{path, config.Size(size)})
		slices.SortStableFunc(t.Largest, func(a, b Sized) int { return cmp.Compare(b.Size, a.Size) })
		t.Largest = t.Largest[:min(len(t.Largest), maxListed)]
	}
	if top, _, ok := strings.Cut(path, "/"); ok && (len(t.perFolder) < 1000 || t.perFolder[top] > 0) {
		if t.perFolder == nil {
			t.perFolder = map[string]int{}
		}
		t.perFolder[top]++
	}
}

// Check returns an error if the files exceed a limit. The message starts with what, such
// as "the project".
func (t *Tally) Check(what string, limits runproto.Limits) error {
	var message strings.Builder
	key := "max_size"
	switch {
	case t.Files > limits.Files:
		key = "max_files"
		fmt.Fprintf(&message, "%s has more than %d files", what, limits.Files)
		folders := slices.SortedFunc(maps.Keys(t.perFolder), func(a, b string) int {
			return cmp.Or(cmp.Compare(t.perFolder[b], t.perFolder[a]), cmp.Compare(a, b))
		})
		for _, folder := range folders[:min(len(folders), maxListed)] {
			fmt.Fprintf(&message, "\n%10d in %s", t.perFolder[folder], untrusted.Name(folder+"/"))
		}
		message.WriteString("\nthe largest files are:")
	case int64(t.Size) > limits.Size:
		fmt.Fprintf(&message, "%s is %s, over the limit of %s; the largest files are:", what, t.Size, config.Size(limits.Size))
	default:
		return nil
	}
	for _, file := range t.Largest {
		fmt.Fprintf(&message, "\n%10s  %s", file.Size, untrusted.Name(file.Path))
	}
	return failure.Hint(fmt.Errorf("%s", &message), "remove what is not needed, have git ignore it if it is untracked, or raise %s in the profile", key)
}
