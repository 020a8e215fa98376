package network

import (
	"context"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/hosts"
	"qubicle/split-ssh/client"
	"qubicle/vm-side/git"
	"qubicle/vm-side/guest/agentconfig"
	"qubicle/vm-side/guest/network/proxy"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// ConfigureJob adds the variables, files and listening addresses through which programs
// reach the gateway and the vault. Variables that job already has take precedence.
func (n *Network) ConfigureJob(job *sandbox.Job, site launch.Site) error {
	n.handlers = nil
	c := jobConfig{Network: n, urls: map[string]string{}, ssh: "Host *\nStrictHostKeyChecking accept-new\nUserKnownHostsFile " + launch.ServiceDir + "/known_hosts ~/.ssh/known_hosts\n"}
	if n.proxy != nil {
		for _, host := range site.Needless {
			n.proxy.Needless.Store(host, true)
		}
		if err := c.addProxy(site.Sidecars); err != nil {
			return err
		}
	}
	if len(n.keys) > 0 {
		c.addVault()
	}
	c.file(sandbox.SSHConfig, c.ssh)
	err := agentconfig.Guest{URLs: c.urls, Project: string(site.Project), Dir: string(site.Dir), Say: n.notify}.Configure(job, site.Agent)
	job.Env, job.Files, job.Listen = slices.Concat(c.job.Env, job.Env), slices.Concat(job.Files, c.job.Files), c.job.Listen
	job.Proxied, job.Proxied.Project = c.job.Proxied, site.Project
	return err
}

type jobConfig struct {
	*Network
	job sandbox.Job
	ssh string
	// urls has the local URL of each API.
	urls map[string]string
}

func (c *jobConfig) env(entries ...string) { c.job.Env = append(c.job.Env, entries...) }

func (c *jobConfig) file(path, content string) {
	c.job.Files = append(c.job.Files, sandbox.File{Path: exact.String(path), Content: []byte(content)})
}

func (c *jobConfig) listen(address string, handler func(context.Context, net.Conn)) {
	if !slices.Contains(c.job.Listen, address) {
		c.job.Listen, c.handlers = append(c.job.Listen, address), append(c.handlers, handler)
	}
}

func (c *jobConfig) addProxy(sidecars []string) error {
	c.proxy.Sidecars.Store(&sidecars)
	err := c.addAuthorities()
	at := func(port int) string { return net.JoinHostPort(proxy.Host, strconv.Itoa(port)) }
	c.listen(at(proxy.Port), c.proxy.Serve)
	local := strings.Join(append([]string{"localhost", "127.0.0.1", "::1"}, sidecars...), ",")
	web, socks := "http://"+at(proxy.Port), "socks5h://"+at(proxy.Port)
	c.env("http_proxy="+web, "https_proxy="+web, "HTTP_PROXY="+web, "HTTPS_PROXY="+web, "no_proxy="+local, "NO_PROXY="+local,
		// all_proxy stays unset, because Python's httpx fails to start if it names a SOCKS proxy
		// and socksio is not installed.
		"QUBICLE_SOCKS_PROXY="+socks)
	c.job.Proxied.Env = []string{"NODE_USE_ENV_PROXY=1"}
	for _, scheme := range []string{"http", "https"} {
		c.job.Proxied.JavaOptions = append(c.job.Proxied.JavaOptions, fmt.Sprintf("-D%s.proxyHost=%s -D%[1]s.proxyPort=%[3]d", scheme, proxy.Host, proxy.Port))
	}
	c.ssh += fmt.Sprintf("Host * !localhost !127.* !::1\nProxyCommand %s %s '%%h' '%%p'\n", sandbox.Guest, proxy.ConnectCommand)

	for i, api := range c.proxy.APIs {
		address := at(proxy.Port + 1 + i)
		c.listen(address, func(ctx context.Context, conn net.Conn) { c.proxy.ForwardAPI(ctx, conn, api.Name) })
		c.urls[api.Name] = "http://" + address
		c.env(api.URLEnv+"="+c.urls[api.Name]+api.URLSuffix, api.KeyEnv+"="+agentconfig.Placeholder)
		c.env(api.Env...)
	}
	// No program uses a proxy for loopback.
	for _, address := range slices.Concat(slices.Sorted(maps.Keys(c.proxy.Intercepted)), c.proxy.Loopback) {
		const firstUnprivileged = 1024
		d, _ := hosts.Parse(address)
		if d.Host == "localhost" {
			d.Host = proxy.Host
		}
		if local, _ := netip.ParseAddr(d.Host); local.IsLoopback() && d.Port >= firstUnprivileged {
			c.listen(d.String(), func(ctx context.Context, conn net.Conn) { c.proxy.Forward(ctx, conn, address) })
		}
	}
	if slices.Contains(c.proxy.Registries, "npm") { // which would post the whole list of dependencies
		c.env("npm_config_audit=false")
	}
	if len(c.proxy.Forges) > 0 {
		c.env("GH_HOST="+c.proxy.Forges[0], "GH_TOKEN="+agentconfig.Placeholder, "GH_ENTERPRISE_TOKEN="+agentconfig.Placeholder, "GH_NO_UPDATE_NOTIFIER=1")
	}
	c.addRepositories()
	return err
}

// addRepositories makes git use a rule's address where a submodule or a script has the SSH one.
func (c *jobConfig) addRepositories() {
	var settings []string
	for _, address := range c.proxy.Repositories {
		if u, err := url.Parse(address); err == nil {
			key, name := fmt.Sprintf("url %q.insteadOf", address), strings.TrimSuffix(strings.Trim(u.Path, "/"), ".git")+".git"
			settings = append(settings, key, "git@"+u.Hostname()+":"+name, key, "ssh://git@"+u.Hostname()+"/"+name)
		}
	}
	if settings != nil {
		c.job.Files = append(c.job.Files, sandbox.File{Path: launch.GitConfig, Content: []byte(git.ConfigText(settings)), Prepend: true})
	}
}

func (c *jobConfig) addVault() {
	socket := launch.ServiceDir + "/" + client.SocketName
	var reported sync.Once
	c.listen(socket, func(ctx context.Context, conn net.Conn) {
		defer conn.Close()
		link, err := c.vault.Get()
		if err == nil {
			err = link.Relay(ctx, conn)
		}
		if err != nil {
			reported.Do(func() {
				c.notify(fmt.Sprintf("the call to the vault has ended, perhaps at its max_call, and a new call failed: %v", err))
			})
		}
	})
	c.env("SSH_AUTH_SOCK=" + socket)
	for _, program := range []string{client.SSHProgram, client.GPGProgram} {
		c.job.Files = append(c.job.Files, sandbox.File{Path: exact.String(launch.ServiceDir + "/" + program), Link: sandbox.Guest})
	}
	gitconfig, signers := client.GitSetup(c.keys, launch.ServiceDir)
	c.job.Files = append(c.job.Files, sandbox.File{Path: launch.GitConfig, Content: []byte(gitconfig), Prepend: true})
	c.file(launch.ServiceDir+"/allowed_signers", signers)
}
