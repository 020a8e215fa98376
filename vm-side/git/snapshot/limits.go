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

// named is how many files or folders a refusal names.
const named = 5

// Sized is a path with its size.
type Sized struct {
	Path string
	Size config.Size
}

// Tally counts files against Limits and remembers what to blame.
type Tally struct {
	Files   int
	Size    config.Size
	Largest []Sized
	crowded map[string]int // files by top folder
}

// Add counts one file.
func (t *Tally) Add(path string, size int64) {
	t.Files++
	t.Size += config.Size(size)
	if len(t.Largest) < named || config.Size(size) > t.Largest[named-1].Size {
		t.Largest = append(t.Largest, Sized{path, config.Size(size)})
		slices.SortStableFunc(t.Largest, func(a, b Sized) int { return cmp.Compare(b.Size, a.Size) })
		t.Largest = t.Largest[:min(len(t.Largest), named)]
	}
	if top, _, ok := strings.Cut(path, "/"); ok && (len(t.crowded) < 1000 || t.crowded[top] > 0) {
		if t.crowded == nil {
			t.crowded = map[string]int{}
		}
		t.crowded[top]++
	}
}

// Check returns a refusal if the files are past a limit. What names them.
func (t *Tally) Check(what string, limits runproto.Limits) error {
	var message strings.Builder
	key := "max_size"
	switch {
	case t.Files > limits.Files:
		key = "max_files"
		fmt.Fprintf(&message, "%s has more than %d files", what, limits.Files)
		folders := slices.SortedFunc(maps.Keys(t.crowded), func(a, b string) int {
			return cmp.Or(cmp.Compare(t.crowded[b], t.crowded[a]), cmp.Compare(a, b))
		})
		for _, folder := range folders[:min(len(folders), named)] {
			fmt.Fprintf(&message, "\n%10d in %s", t.crowded[folder], untrusted.Name(folder+"/"))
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
	return failure.Hint(fmt.Errorf("%s", &message), "have git ignore what is not needed, or raise %s in the profile", key)
}
