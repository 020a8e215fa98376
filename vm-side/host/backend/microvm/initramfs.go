package microvm

import (
	"bytes"
	"fmt"
	"os"

	"qubicle/vm-side/programs"
)

// initramfs returns the path of a cached archive that holds the modules, and qubicle-guest
// as /init.
func initramfs(modules []string) (string, error) {
	guest, err := programs.Find(programs.Guest)
	if err != nil {
		return "", err
	}
	files := append([]string{guest}, modules...)
	return cached("initramfs", files, func() ([]byte, error) {
		var archive cpio
		archive.add("dev", 0o40755, nil)
		for i, file := range files {
			content, err := os.ReadFile(file)
			if err == nil {
				content, err = uncompress(content)
			}
			if err != nil {
				return nil, fmt.Errorf("cannot read %s: %w", file, err)
			}
			name := fmt.Sprintf("%02d.ko", i) // the order to load them in
			if i == 0 {
				name = "init"
			}
			archive.add(name, 0o100755, content)
		}
		archive.add("TRAILER!!!", 0, nil)
		return archive.Bytes(), nil
	})
}

// cpio writes the "newc" format, which is the one that Linux unpacks.
type cpio struct{ bytes.Buffer }

func (c *cpio) add(name string, mode int, content []byte) {
	c.WriteString("070701")
	for _, field := range []int{c.Len(), mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0} {
		fmt.Fprintf(c, "%08x", field)
	}
	for _, part := range [][]byte{[]byte(name + "\x00"), content} {
		c.Write(part)
		c.Write(make([]byte, -c.Len()&3))
	}
}
