// Package devfiles turns a project's devcontainer.json, and the files that it names, into recipes and
// settings. The agent may have written them. So they are read from the snapshot, in a sandbox,
// and only the keys that this package asks for have any effect.
package devfiles

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"strings"

	"github.com/sirupsen/logrus"

	"qubicle/internal/config"
	"qubicle/internal/configfile"
	"qubicle/internal/frame"
	"qubicle/vm-side/devcontainer"
	"qubicle/vm-side/git"
)

const maxFile = 1 << 20

// Serve is the sandbox's side of devcontainer.Read, and has the process to itself.
func Serve() error {
	logrus.SetOutput(io.Discard) // compose-go warns there of each unset variable, which the notices name
	store, tree := git.OpenStore(context.Background(), devcontainer.StoreInside, git.Format(os.Args[2])), os.Args[3]
	files := func(name string) (string, error) { return readFile(store, tree, name) }
	folders, _ := store.List(nil, "ls-tree", "-z", "--name-only", tree+":.devcontainer") // it need not exist
	name, err := devcontainer.Locate(os.Args[4], folders, func(name string) bool {
		_, err := files(name)
		return !errors.Is(err, ErrNotSent)
	})
	if err != nil {
		return err
	}
	c, err := Parse(files, name, os.Args[5])
	if err != nil {
		return err
	}
	return frame.Write(os.Stdout, c)
}

// readFile follows the links that stay inside the tree.
func readFile(store git.Store, tree, name string) (text string, err error) {
	var problem error
	err = store.Stream(strings.NewReader(tree+":"+name+"\n"), func(r *bufio.Reader) error {
		header, err := r.ReadString('\n')
		fields := strings.Fields(header)
		if err != nil || len(fields) == 0 {
			return err
		}
		switch size, _ := strconv.Atoi(fields[len(fields)-1]); {
		case strings.HasSuffix(header, " missing\n"):
			problem = fmt.Errorf("%s: %w", name, ErrNotSent)
		case fields[0] == "symlink":
			problem = fmt.Errorf("%s is a link that leads out of the project", name)
		case fields[0] == "notdir":
			problem = fmt.Errorf("%s: %w", name, ErrNotSent)
		case len(fields) != 3 || fields[1] != "blob":
			problem = fmt.Errorf("%s is not a file", name)
		case size > maxFile:
			problem = fmt.Errorf("%s is larger than %s", name, config.Size(maxFile))
		default:
			content := make([]byte, size)
			_, err = io.ReadFull(r, content)
			text = configfile.AsUTF8(content)
		}
		_, _ = io.Copy(io.Discard, r) // Stream reports how git ends
		return err
	}, "cat-file", "--batch", "--follow-symlinks")
	return text, errors.Join(problem, err)
}

// ErrNotSent means that the snapshot has no such file.
var ErrNotSent = errors.New("it is not among the files that are sent; if git ignores it, add it to include in the profile")
