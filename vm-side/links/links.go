// Package links gives a command its two ways out, the gateway and the vault. It
// makes one call to each, and turns what they offer into the command's
// environment, files and listening sockets.
package links

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/gateway"
	"qubicle/split-ssh/client"
	"qubicle/split-ssh/vault"
	"qubicle/vm-side/agents"
	"qubicle/vm-side/proxy"
	"qubicle/vm-side/sandbox"
)

// Dir holds the agent socket and the signing programs inside a sandbox.
const Dir = "/tmp/.qubicle"

// maxConnections bounds what a command can make us hold for each socket.
const maxConnections = 1024

// ErrNotWanted is a Dialer's way of saying that there is no such service, and
// that nobody expects one.
var ErrNotWanted = errors.New("not configured")

// Links are the calls of one command.
type Links struct {
	proxy *proxy.Proxy
	vault *client.Link
	say   func(string)
	// handlers serve the listeners that Equip asked for, in order.
	handlers  []func(context.Context, net.Conn)
	listeners []net.Listener
}

// Connect makes both calls. One that fails means no network or no keys, said once.
func Connect(ctx context.Context, dial Dialer, say func(string)) *Links {
	l := &Links{say: say}
	var calls sync.WaitGroup
	calls.Go(func() {
		conn, err := dial(ctx, gateway.Service.Name, gateway.Service.Version)
		if err == nil {
			l.proxy, err = proxy.Open(ctx, conn)
		}
		l.report("no network", err)
		if err == nil && len(l.proxy.APIs) > 0 && !slices.Contains(l.proxy.Features, gateway.FeatureMethods) {
			say("the gateway allows more than model calls with its API keys; update qubicle in its template")
		}
	})
	conn, err := dial(ctx, vault.SignService.Name, vault.SignService.Version)
	if err == nil {
		l.vault, err = client.Open(ctx, conn, say)
	}
	l.report("no keys", err)
	calls.Wait()
	return l
}

func (l *Links) report(lack string, err error) {
	if err != nil && !errors.Is(err, ErrNotWanted) {
		l.say(fmt.Sprintf("%s for this run: %v", lack, err))
	}
}

// Equip adds to job what lets programs find the links. What job has already wins.
func (l *Links) Equip(job *sandbox.Job, dir string) {
	e := equipment{Links: l, ssh: "Host *\nStrictHostKeyChecking accept-new\nUserKnownHostsFile " + Dir + "/known_hosts ~/.ssh/known_hosts\n"}
	if l.proxy != nil {
		e.addProxy(dir)
	}
	if l.vault != nil && len(l.vault.Keys) > 0 {
		e.addVault()
	}
	e.file(sandbox.SSHConfig, e.ssh)
	job.Env, job.Files, job.Listen = slices.Concat(e.job.Env, job.Env), slices.Concat(e.job.Files, job.Files), e.job.Listen
}

type equipment struct {
	*Links
	job sandbox.Job
	ssh string
}

func (e *equipment) env(entries ...string) { e.job.Env = append(e.job.Env, entries...) }

func (e *equipment) file(path, content string) {
	e.job.Files = append(e.job.Files, sandbox.File{Path: exact.String(path), Content: []byte(content)})
}

func (e *equipment) listen(address string, handler func(context.Context, net.Conn)) {
	if !slices.Contains(e.job.Listen, address) {
		e.job.Listen, e.handlers = append(e.job.Listen, address), append(e.handlers, handler)
	}
}

func (e *equipment) addProxy(dir string) {
	at := func(port int) string { return net.JoinHostPort(proxy.Host, strconv.Itoa(port)) }
	e.listen(at(proxy.Port), e.proxy.Serve)
	const local = "localhost,127.0.0.1,::1"
	web, socks := "http://"+at(proxy.Port), "socks5h://"+at(proxy.Port)
	e.env("http_proxy="+web, "https_proxy="+web, "HTTP_PROXY="+web, "HTTPS_PROXY="+web, "no_proxy="+local, "NO_PROXY="+local,
		// Not all_proxy: Python's httpx will not start if that names SOCKS and socksio is absent.
		"QUBICLE_SOCKS_PROXY="+socks,
		"NODE_USE_ENV_PROXY=1",
		fmt.Sprintf("JAVA_TOOL_OPTIONS=-Dhttp.proxyHost=%s -Dhttp.proxyPort=%d -Dhttps.proxyHost=%[1]s -Dhttps.proxyPort=%[2]d", proxy.Host, proxy.Port))
	e.ssh += fmt.Sprintf("Host * !localhost !127.* !::1\nProxyCommand %s %s '%%h' '%%p'\n", sandbox.Self, proxy.ConnectCommand)

	urls := map[string]string{}
	for i, api := range e.proxy.APIs {
		address := at(proxy.Port + 1 + i)
		e.listen(address, func(ctx context.Context, conn net.Conn) { e.proxy.ForwardAPI(ctx, conn, api.Name) })
		urls[api.Name] = "http://" + address
		e.env(api.URLEnv+"="+urls[api.Name]+api.URLSuffix, api.KeyEnv+"="+agents.Placeholder)
	}
	for _, address := range e.proxy.Loopback {
		const firstUnprivileged = 1024
		if d, err := gateway.ParseDestination(address); err == nil && d.Port >= firstUnprivileged {
			e.listen(d.String(), func(ctx context.Context, conn net.Conn) { e.proxy.Forward(ctx, conn, address) })
		}
	}
	for _, preset := range agents.Usable(urls, dir) {
		e.env(preset.Env...)
		for path, content := range preset.Files {
			e.file(path, content)
		}
	}
}

func (e *equipment) addVault() {
	socket := Dir + "/" + client.SocketName
	ended := sync.OnceFunc(func() { e.say("no more keys for this run: the call to the vault has ended, perhaps at its max_call") })
	e.listen(socket, func(ctx context.Context, conn net.Conn) {
		if e.vault.Relay(ctx, conn) != nil {
			ended()
		}
	})
	e.env("SSH_AUTH_SOCK=" + socket)
	for _, program := range []string{client.SSHProgram, client.GPGProgram} {
		e.job.Files = append(e.job.Files, sandbox.File{Path: exact.String(Dir + "/" + program), Link: sandbox.Self})
	}
	gitconfig, signers := client.GitSetup(e.vault.Keys, Dir)
	e.file(".config/git/config", gitconfig)
	e.file(Dir+"/allowed_signers", signers)
}

// Serve serves the listeners that Equip asked for, until Close.
func (l *Links) Serve(ctx context.Context, listeners []net.Listener) {
	l.listeners = listeners
	for i, listener := range listeners {
		go func() {
			places := make(chan struct{}, maxConnections)
			for {
				places <- struct{}{}
				conn, err := listener.Accept()
				if errors.Is(err, net.ErrClosed) {
					return
				} else if err != nil { // out of descriptors, most likely
					<-places
					time.Sleep(100 * time.Millisecond)
					continue
				}
				go func() {
					l.handlers[i](ctx, conn)
					<-places
				}()
			}
		}()
	}
}

// Denied returns the destinations that the gateway refused.
func (l *Links) Denied() []string {
	if l.proxy == nil {
		return nil
	}
	return l.proxy.Denied()
}

// Close ends both calls, and every grant with them.
func (l *Links) Close() {
	for _, listener := range l.listeners {
		listener.Close()
	}
	if l.proxy != nil {
		l.proxy.Close()
	}
	if l.vault != nil {
		l.vault.Close()
	}
}

// CheckDenied keeps the first destinations that are well-formed.
func CheckDenied(untrustedDestinations []string) []string {
	var denied []string
	for _, untrustedDestination := range untrustedDestinations[:min(len(untrustedDestinations), proxy.MaxDenied)] {
		if d, err := gateway.ParseDestination(untrustedDestination); err == nil {
			denied = append(denied, d.String())
		}
	}
	return denied
}

// DescribeDenied names a destination and the line that would allow it.
func DescribeDenied(destination, profile string) string {
	d, _ := gateway.ParseDestination(destination)
	return fmt.Sprintf("%s: under [profile.%s.gateway], allow = [%q]", d, profile, d.Rule())
}
