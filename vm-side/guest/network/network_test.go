package network

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/runproto"
	"qubicle/split-ssh/vault"
	"qubicle/split-ssh/vaultconfig"
	"qubicle/vm-side/git"
	"qubicle/vm-side/git/gittest"
	"qubicle/vm-side/guest/agentconfig"
	"qubicle/vm-side/guest/network/proxy"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/launch"
)

func TestACommandRunsWithoutServices(t *testing.T) {
	notices := make(chan string, 10)
	n := Connect(t.Context(), func(_ context.Context, service string, _ int) (io.ReadWriteCloser, error) {
		if service == vault.SignService.Name {
			return nil, errNoVault
		}
		return nil, errors.New("refused")
	}, func(text string) { notices <- text })
	defer n.Close()
	if len(notices) != 1 || <-notices != runproto.NoNetwork+"refused" {
		t.Error("want one notice, about the gateway")
	}
	job := sandbox.Job{Argv: []string{"true"}}
	gittest.Must(t, n.ConfigureJob(&job, launch.Site{}))
	if n.HasNetwork() || len(job.Listen)+len(n.Denied())+len(n.Usage().Models)+len(n.Remotes([]runproto.Remote{{Name: "origin"}})) > 0 {
		t.Errorf("got a network: %+v", job)
	}
}

func TestAnOfferBecomesTheCommandsSettings(t *testing.T) {
	const repository = "https://forge.example/a/b.git"
	n := Network{proxy: &proxy.Proxy{Hello: gatewayproto.Hello{
		APIs:         []gatewayproto.Offer{{Name: "own", URLEnv: "OWN_URL", URLSuffix: "/v1", KeyEnv: "OWN_KEY"}},
		Loopback:     []string{"localhost:5432", "127.0.0.1:5432", "localhost:80"},
		Repositories: []string{repository},
	}}}
	job := sandbox.Job{Argv: []string{"true"}, Env: []string{"no_proxy=mine"}}
	gittest.Must(t, n.ConfigureJob(&job, launch.Site{Sidecars: []string{"db"}}))
	env := map[string]string{}
	for _, entry := range job.Env {
		name, value, _ := strings.Cut(entry, "=")
		env[name] = value
	}
	if len(job.Listen) != 3 || job.Listen[2] != "127.0.0.1:5432" {
		t.Fatalf("got the listeners %q, want the proxy, the API and one port", job.Listen)
	}
	for name, want := range map[string]string{
		"https_proxy": "http://" + job.Listen[0], "OWN_URL": "http://" + job.Listen[1] + "/v1", "OWN_KEY": agentconfig.Placeholder,
		"NO_PROXY": "localhost,127.0.0.1,::1,db", "no_proxy": "mine", "SSH_AUTH_SOCK": "",
	} {
		if env[name] != want {
			t.Errorf("%s is %q, want %q", name, env[name], want)
		}
	}
	got := n.Remotes([]runproto.Remote{{Name: "other", Digest: git.RepositoryDigest("https://forge.example/a/c.git")}, {Name: "origin", Digest: git.RepositoryDigest(repository)}})
	if len(got) != 6 || got[0] != `remote "origin".url` || got[1] != repository {
		t.Errorf("got the remotes %q", got)
	}
}

func TestSigns(t *testing.T) {
	for use, want := range map[vaultconfig.Use]string{"commit": "true false", "tag": "false true", "git-blind": "true true", "login": "false false"} {
		n := Network{keys: []vault.Key{{Fingerprint: "ABCD", Uses: []vaultconfig.Use{use}}}}
		if got := fmt.Sprint(n.Signs()); got != want {
			t.Errorf("%s: got %s, want %s", use, got, want)
		}
		if commits, tags := n.WithoutVault().Signs(); commits || tags {
			t.Errorf("%s: a setup would get the key", use)
		}
	}
}
