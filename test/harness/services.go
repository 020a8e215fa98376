package harness

import (
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// APIKey is a dummy key that only the gateway may see.
const APIKey = "dummy-real-key-0123456789"

// ServeTCP serves each connection to a new port of loopback.
func ServeTCP(t testing.TB, handle func(*net.TCPConn)) (address string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer conn.Close()
				handle(conn.(*net.TCPConn))
			}()
		}
	}()
	return listener.Addr().String()
}

// ServeTLS serves HTTPS, with the certificate in the project's ca.pem.
func (w *World) ServeTLS(handler http.Handler) *httptest.Server {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	w.T.Cleanup(server.Close)
	w.Write("project/ca.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
	return server
}

// ConfigureGateway configures the gateway, here and in its qube, which shares the user's home.
func (w *World) ConfigureGateway(toml string) {
	w.Write("qubes/agent-gateway/env", "HOME="+w.Path("home")+"\nSSL_CERT_FILE="+w.Path("project/ca.pem")+"\n")
	w.Env = append(w.Env, "SSL_CERT_FILE="+w.Path("project/ca.pem"))
	w.Configure("[profile.default.gateway]\n" + toml)
}

// WithKeys starts the user's real agent, with the keys ~/.ssh/{key,other}. The
// vault qube shares that home, and has no network device.
func (w *World) WithKeys() {
	w.Env = append(w.Env, "SSH_AUTH_SOCK="+w.Path("agent"))
	w.Daemon("exec ssh-agent -D -a $SSH_AUTH_SOCK").Prints("SSH_AUTH_SOCK")
	w.Sh(`mkdir -p ~/.ssh; for k in key other; do ssh-keygen -q -t ed25519 -N '' -C $k -f ~/.ssh/$k; ssh-add -q ~/.ssh/$k; done
		echo "* $(cat ~/.ssh/key.pub)" >~/.ssh/signers; git config --global gpg.ssh.allowedSignersFile ~/.ssh/signers
		git init -q; git commit -q --allow-empty -m first
		mkdir -p $QREXEC_TEST_DIR/agent-vault/rpc; cd $QREXEC_TEST_DIR/agent-vault
		printf 'HOME=%s\nSSH_AUTH_SOCK=%s\n' ~ $SSH_AUTH_SOCK >env
		for s in qubicle.Sign qubicle.SshAgent; do
			printf '#!/bin/sh\nexec bwrap --dev-bind / / --unshare-net %s/%s\n' $QREXEC_SERVICE_PATH $s >rpc/$s; chmod +x rpc/$s
		done`)
}

// VaultRule returns a vault rule in TOML for ~/.ssh/KEY, with the lines in rest.
func (w *World) VaultRule(key, rest string) string {
	return fmt.Sprintf("[[profile.default.vault.rule]]\nkey = %q\n%s\n", strings.Fields(w.Sh(`ssh-keygen -lf ~/.ssh/"$1".pub`, key))[1], rest)
}

// FreePort returns a loopback port on which nothing listens.
func FreePort(t testing.TB) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	Must(t, err)
	defer listener.Close()
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}
