package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"maps"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"qubicle/policy"
)

// maxRequest is longer than any request that qrexec makes of qubesd.
const maxRequest = 1 << 10

// system is the qubes that exist, with the tags that the shipped policy expects.
type system struct {
	mu     sync.Mutex
	qubes  map[string]*qube
	nextID int
}

func newSystem() *system {
	s := &system{qubes: map[string]*qube{}}
	s.add("dom0", "AdminVM")
	s.add("work", "AppVM", policy.TagClientOf+"default", policy.TagSignerOf+"default")
	s.add("personal", "AppVM")
	s.add("agent-check-dvm", "AppVM", policy.TagAgent, policy.TagChecks).TemplateForDispVMs = true
	s.add("agent-dvm", "AppVM", policy.TagAgent, policy.TagAgentOf+"default").TemplateForDispVMs = true
	s.add("agent-gateway", "AppVM", policy.TagGateway)
	s.add("agent-vault", "AppVM", policy.TagVault)
	return s
}

// add numbers qubes from 0 and never twice, which also gives dom0 its UUID of zeros.
func (s *system) add(name, class string, tags ...string) *qube {
	q := &qube{id: s.nextID, name: name, template: name, properties: properties{
		Type: class, Tags: append([]string{}, tags...), PowerState: "Running",
		UUID: fmt.Sprintf("00000000-0000-0000-0000-%012d", s.nextID),
	}}
	q.start = sync.OnceValue(q.boot)
	s.qubes[name] = q
	s.nextID++
	return q
}

func (s *system) find(destination string) (*qube, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, q := range s.qubes {
		if destination == name || destination == "uuid:"+q.UUID {
			return q, nil
		}
	}
	return nil, fmt.Errorf("there is no qube %q", destination)
}

func (s *system) listen(socket string) error {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				log.Fatal(err)
			}
			go s.serve(conn)
		}
	}()
	return nil
}

func (s *system) serve(conn net.Conn) {
	defer conn.Close()
	data, err := s.answer(conn)
	if err != nil {
		log.Print("qubesd: ", err)
		fmt.Fprintf(conn, "2\x00QubesException\x00\x00%s\x00", err)
		return
	}
	fmt.Fprintf(conn, "0\x00%s", data)
}

// answer reads "METHOD+ dom0 name DESTINATION\0PAYLOAD" and carries it out.
func (s *system) answer(conn io.Reader) (string, error) {
	request, err := io.ReadAll(io.LimitReader(conn, maxRequest))
	if err != nil {
		return "", err
	}
	header, _, _ := strings.Cut(string(request), "\x00")
	var method, destination string
	if _, err := fmt.Sscanf(header, "%s dom0 name %s", &method, &destination); err != nil {
		return "", fmt.Errorf("malformed request %q: %w", header, err)
	}
	q, err := s.find(destination)
	if err != nil {
		return "", err
	}
	switch strings.TrimSuffix(method, "+") {
	case "internal.GetSystemInfo":
		return s.describe()
	case "admin.vm.CreateDisposable":
		return "uuid:" + s.createDisposable(q).UUID, nil
	case "admin.vm.Start":
		if !s.takeRoom(q) {
			s.destroy(q)
			return "", fmt.Errorf("not enough memory to start %s", q.name)
		}
		return "", q.start()
	case "admin.vm.Kill":
		s.destroy(q)
		return "", nil
	}
	return "", fmt.Errorf("there is no method %q", method)
}

func (s *system) describe() (string, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	domains, err := s.listed()
	if errors.Is(err, fs.ErrNotExist) {
		domains = s.qubes
	} else if err != nil {
		return "", err
	}
	info, err := json.Marshal(map[string]any{"domains": domains})
	return string(info), err
}

// listed returns the qubes as the test's system.json has them, with dom0 and the disposables.
func (s *system) listed() (map[string]*qube, error) {
	data, err := os.ReadFile(filepath.Join(qubesDir, "system.json"))
	if err != nil {
		return nil, err
	}
	var info struct{ Domains map[string]properties }
	if err := json.Unmarshal(data, &info); err != nil {
		return nil, fmt.Errorf("system.json: %w", err)
	}
	domains := maps.Clone(s.qubes)
	maps.DeleteFunc(domains, func(name string, q *qube) bool { return name != "dom0" && q.Type != "DispVM" })
	for name, given := range info.Domains {
		q := s.qubes[name]
		if q == nil {
			q = s.add(name, "AppVM")
		}
		q.Tags, q.TemplateForDispVMs, q.DefaultDispVM = append([]string{}, given.Tags...), given.TemplateForDispVMs, given.DefaultDispVM
		domains[name] = q
	}
	return domains, nil
}

func (s *system) createDisposable(template *qube) *qube {
	s.mu.Lock()
	defer s.mu.Unlock()
	q := s.add(fmt.Sprint("disp", s.nextID), "DispVM", template.Tags...)
	q.template = template.name
	return q
}

// takeRoom reports whether q fits into memory. If the test has a file room, it has a word for each disposable that does.
func (s *system) takeRoom(q *qube) bool {
	places, err := os.ReadFile(filepath.Join(qubesDir, "room"))
	if err != nil || q.Type != "DispVM" {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	free := len(strings.Fields(string(places)))
	for _, other := range s.qubes {
		if other != q && other.hasRoom {
			free--
		}
	}
	q.hasRoom = free > 0
	return q.hasRoom
}

// destroy ends a disposable: qrexec kills no other kind of qube.
func (s *system) destroy(q *qube) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.qubes, q.name)
	q.kill()
}

// shutDown keeps the lock, so that no later request starts a qube.
func (s *system) shutDown() {
	s.mu.Lock()
	for _, q := range s.qubes {
		q.kill()
	}
}
