package sandbox

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"qubicle/internal/exact"
)

// Account is the user as the guest's programs are to find them, where its own files know no such user.
type Account struct {
	Name  exact.String `json:"name"`
	Group exact.String `json:"group"`
}

const passwdFile, groupFile = "/etc/passwd", "/etc/group"

// OwnAccount returns this process's account, and whether this machine's files describe it with that home folder.
func OwnAccount(home string) (_ Account, isListed bool) {
	users, groups := readTable(passwdFile), readTable(groupFile)
	user, group := users.find(os.Getuid()), groups.find(os.Getgid())
	a := Account{Name: nameOf(user, "passwd", os.Getuid(), os.Getenv("USER"), os.Getenv("LOGNAME"), "user")}
	a.Group = nameOf(group, "group", os.Getgid(), string(a.Name))
	return a, len(user) > homeField && user[homeField] == home && group != nil
}

// nameOf asks the name service if there is no entry. Go cannot do that without cgo.
func nameOf(entry []string, database string, id int, fallbacks ...string) exact.String {
	if entry != nil {
		return exact.String(entry[0])
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second) // a directory server may be out of reach
	defer cancel()
	answer, _ := exec.CommandContext(ctx, "getent", database, strconv.Itoa(id)).Output()
	name, _, _ := strings.Cut(string(answer), ":")
	return exact.String(cmp.Or(append([]string{name}, fallbacks...)...))
}

// table is the content of passwdFile or groupFile.
type table [][]string

const idField, homeField, shellField = 2, 5, 6

func readTable(file string) (t table) {
	text, _ := os.ReadFile(file) // an image need not have it
	for line := range strings.Lines(string(text)) {
		t = append(t, strings.Split(strings.TrimSuffix(line, "\n"), ":"))
	}
	return t
}

func (t table) find(id int) []string {
	for _, entry := range t {
		if len(entry) > idField && entry[idField] == strconv.Itoa(id) {
			return entry
		}
	}
	return nil
}

func (t table) text() (text []byte) {
	for _, entry := range t {
		text = append(text, strings.Join(entry, ":")+"\n"...)
	}
	return text
}

// ids returns the user and group that the job's programs run as.
func (s *spawner) ids() (uid, gid int) {
	if s.user != nil {
		return int(s.user.Uid), int(s.user.Gid)
	}
	return os.Getuid(), os.Getgid()
}

// enter gives the user an entry with the job's home, which ssh and Java prefer to $HOME. An entry
// that the guest has already keeps its name. It returns the files that have to be replaced.
func (a *Account) enter(uid, gid int) map[string]table {
	home, replaced := os.Getenv("HOME"), map[string]table{}
	if a == nil || strings.ContainsAny(home+string(a.Name+a.Group), ":\n") {
		return nil
	}
	users, groups := readTable(passwdFile), readTable(groupFile)
	if users.find(uid) == nil {
		users = append(table{{string(a.Name), "x", strconv.Itoa(uid), strconv.Itoa(gid), "", "", cmp.Or(os.Getenv("SHELL"), "/bin/sh")}}, users...)
	}
	user := users.find(uid)
	if len(user) > homeField && user[homeField] != home {
		user[homeField], replaced[passwdFile] = home, users
	}
	if groups.find(gid) == nil {
		replaced[groupFile] = append(table{{string(a.Group), "x", strconv.Itoa(gid), ""}}, groups...)
	}
	for _, name := range []string{"USER", "LOGNAME"} {
		os.Setenv(name, cmp.Or(os.Getenv(name), user[0]))
	}
	return replaced
}

// writeAccount does what it can, because most programs work without an entry.
func (job Job) writeAccount(uid, gid int) {
	for file, content := range job.Account.enter(uid, gid) {
		if job.Root != nil && os.WriteFile(file, content.text(), 0o644) == nil { // a mount would keep useradd from replacing it
			continue
		}
		own := File{Path: exact.String(ownFolder + file), Content: content.text()}
		if job.MountsAccount && own.write() == nil {
			_ = unix.Mount(string(own.Path), file, "", unix.MS_BIND, "")
			_ = unix.MountSetattr(unix.AT_FDCWD, file, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		}
	}
}
