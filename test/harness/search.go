package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
)

// systemSearch returns a cache folder in which this machine's system has been searched for private
// files. A user pays for that search once, and each test would otherwise pay for it again.
var systemSearch = sync.OnceValues(func() (string, error) {
	home := filepath.Join(Stage, "searched")
	cmd := exec.Command(Stage+"/bin/qubicle", "exec", "--workspace=none", "--", "true")
	cmd.Dir, cmd.Env = "/", []string{"HOME=" + home, "PATH=/usr/bin:/bin"}
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("cannot search the system: %w: %s", err, output)
	}
	return home + "/.cache/qubicle", nil
})

func copySystemSearch(cache string) error {
	searched, err := systemSearch()
	if err != nil {
		return err
	}
	return errors.Join(os.MkdirAll(cache, 0o700), os.CopyFS(cache, os.DirFS(searched)))
}
