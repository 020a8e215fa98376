// Package setupcache stores what a profile's setup or a dev container's build has produced, as
// archives that only a guest unpacks.
package setupcache

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"qubicle/internal/cache"
	"qubicle/internal/config"
	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
)

const folder = "setup"

// policy has an age limit to bound how stale the parts of a result can be that its inputs do not
// pin. So using an archive does not renew it.
var policy = cache.Policy{MaxAge: 14 * 24 * time.Hour, MaxSize: 8 << 30, Durable: true}

// Key has everything that may shape the result of a setup.
type Key struct {
	Project, Subfolder exact.String
	// Inputs is the tree of the files that the setup sees.
	Inputs string
	// Plan has the command, its variables and files, and its isolation.
	Plan runproto.Plan
	// Recipe is set in place of Plan for an image.
	Recipe *runproto.Recipe `json:",omitempty"`
	// Profile stands for the gateway's rules, and Place for the layer and what is installed there.
	Profile string
	Place   exact.List
}

func projectPrefix(root string) string { return fmt.Sprintf("%.8x-", sha256.Sum256([]byte(root))) }

func (k Key) entry() cache.Entry {
	encoded, _ := json.Marshal([]any{runproto.Version, k}) // another version may pack its result in another way
	return policy.At(fmt.Sprintf("%s/%s%x.tar", folder, projectPrefix(string(k.Project)), sha256.Sum256(encoded)))
}

// ImageName returns the name under which a guest loads the key's image.
func (k Key) ImageName() string { return ImageName(k.entry().Path) }

// ImageName returns the name under which a guest loads a stored archive.
func ImageName(archive string) string {
	return runproto.BuiltPrefix + strings.TrimSuffix(filepath.Base(archive), ".tar")
}

// Open returns the stored archive, or nil.
func (k Key) Open() *os.File { return k.entry().Open() }

// Store stores an archive of at most limit bytes, and returns it.
func (k Key) Store(untrustedArchive io.Reader, limit int64) (*os.File, error) {
	return k.entry().Write(func(w io.Writer) error {
		n, err := io.Copy(w, io.LimitReader(untrustedArchive, limit+1))
		if n > limit {
			return fmt.Errorf("it is larger than %s", config.Size(limit))
		}
		return err
	})
}

// Drop deletes the archives of a project, or of all if root is empty, and returns how many there were.
func Drop(root string) (count int, err error) {
	dir := policy.At(folder).Path
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	for _, entry := range entries {
		if root == "" || strings.HasPrefix(entry.Name(), projectPrefix(root)) {
			count, err = count+1, errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
		}
	}
	return count, err
}
