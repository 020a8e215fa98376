package git

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"path"
	"strings"
)

// RepositoryDigest identifies a repository without showing where it is. The HTTPS and SSH
// addresses of one repository have the same.
func RepositoryDigest(address string) string {
	if !strings.Contains(address, "://") { // [user@]host:path
		address = "ssh://" + strings.Replace(address, ":", "/", 1)
	}
	u, err := url.Parse(address)
	if err != nil || u.Hostname() == "" {
		return ""
	}
	name := strings.ToLower(u.Hostname() + strings.TrimSuffix(path.Clean("/"+u.Path), ".git"))
	return fmt.Sprintf("%x", sha256.Sum256([]byte(name)))
}
