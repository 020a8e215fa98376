package socket

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestAPathMayBeLongerThanAnAddress(t *testing.T) {
	path := filepath.Join(t.TempDir(), strings.Repeat("d", 200), "socket")
	if _, err := At(path, net.Listen); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("without the folder: %v", err)
	}
	if err := os.Mkdir(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	listener, err := At(path, net.Listen)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := At(path, net.Dial)
	if err != nil {
		t.Fatal(err)
	}
	conn.Close()
}
