package network

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/gateway"
	"qubicle/split-ssh/client"
	"qubicle/vm-side/guest/agentconfig"
	"qubicle/vm-side/guest/network/proxy"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

// ConfigureJob adds to job what lets programs find the links. What job has already wins.
func (l *Network) ConfigureJob(job *sandbox.Job, dir string) {
	e := jobConfig{Network: l, ssh: "Host *\nStrictHostKeyChecking accept-new\nUserKnownHostsFile " + launch.ServiceDir + "/known_hosts ~/.ssh/known_hosts\n"}
	if l.proxy != nil {
		e.addProxy(dir)
	}
	if l.vault != nil && len(l.vault.Keys) > 0 {
		e.addVault()
	}
	e.file(sandbox.SSHConfig, e.ssh)
	job.Env, job.Files, job.Listen = slices.Concat(e.job.Env, job.Env), slices.Concat(e.job.Files, job.Files), e.job.Listen
}

type jobConfig struct {
	*Network
	job sandbox.Job
	ssh string
}

func (e *jobConfig) env(entries ...string) { e.job.Env = append(e.job.Env, entries...) }

func (e *jobConfig) file(path, content string) {
	e.job.Files = append(e.job.Files, sandbox.File{Path: exact.String(path), Content: []byte(content)})
}

func (e *jobConfig) listen(address string, handler func(context.Context, net.Conn)) {
	if !slices.Contains(e.job.Listen, address) {
		e.job.Listen, e.handlers = append(e.job.Listen, address), append(e.handlers, handler)
	}
}

func (e *jobConfig) addProxy(dir string) {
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
		e.env(api.URLEnv+"="+urls[api.Name]+api.URLSuffix, api.KeyEnv+"="+agentconfig.Placeholder)
	}
	for _, address := range e.proxy.Loopback {
		const firstUnprivileged = 1024
		if d, err := gateway.ParseDestination(address); err == nil && d.Port >= firstUnprivileged {
			e.listen(d.String(), func(ctx context.Context, conn net.Conn) { e.proxy.Forward(ctx, conn, address) })
		}
	}
	for _, preset := range agentconfig.Usable(urls, dir) {
		e.env(preset.Env...)
		for path, content := range preset.Files {
			e.file(path, content)
		}
	}
}

func (e *jobConfig) addVault() {
	socket := launch.ServiceDir + "/" + client.SocketName
	ended := sync.OnceFunc(func() { e.say("no more keys for this run: the call to the vault has ended, perhaps at its max_call") })
	e.listen(socket, func(ctx context.Context, conn net.Conn) {
		if e.vault.Relay(ctx, conn) != nil {
			ended()
		}
	})
	e.env("SSH_AUTH_SOCK=" + socket)
	for _, program := range []string{client.SSHProgram, client.GPGProgram} {
		e.job.Files = append(e.job.Files, sandbox.File{Path: exact.String(launch.ServiceDir + "/" + program), Link: sandbox.Self})
	}
	gitconfig, signers := client.GitSetup(e.vault.Keys, launch.ServiceDir)
	e.file(".config/git/config", gitconfig)
	e.file(launch.ServiceDir+"/allowed_signers", signers)
}
