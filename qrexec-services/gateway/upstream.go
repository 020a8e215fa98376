package gateway

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	"qubicle/internal/config"
	"qubicle/internal/failure"
	"qubicle/internal/plaintext"
	"qubicle/internal/relay"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
)

// dialer notices within a minute that a silent connection has died.
var dialer = &net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 30 * time.Second, Interval: 10 * time.Second, Count: 3}}

// upstream is the gateway's way to the internet.
type upstream struct {
	// proxy is nil if there is none. authorization is the value of Proxy-Authorization, if any.
	proxy         *url.URL
	authorization string
	direct        hosts.Rules
	// authorities has the certificates of ca_file, as PEM.
	authorities []byte
	roots       func() *x509.CertPool
	// plainHTTP2 is for gRPC without TLS.
	transport, plainHTTP2 func() *http.Transport
}

func newUpstream(profile config.Profile) (*upstream, error) {
	u, settings := &upstream{}, profile.Gateway
	for key, read := range map[string]func() error{
		"upstream_proxy": func() error { return u.setProxy(settings.UpstreamProxy) },
		"proxy_key_file": func() error { return u.setAuthorization(settings.ProxyKeyFile) },
		"direct":         func() error { return u.setDirect(settings.Direct) },
		"ca_file":        func() error { return u.setAuthorities(settings.CAFile) },
	} {
		if err := read(); err != nil {
			return nil, profile.ErrorAt(fmt.Errorf("%s: %w", key, err), "gateway", key)
		}
	}
	u.roots = sync.OnceValue(func() *x509.CertPool {
		pool, err := x509.SystemCertPool()
		if err != nil {
			pool = x509.NewCertPool()
		}
		pool.AppendCertsFromPEM(u.authorities)
		return pool
	})
	u.transport = sync.OnceValue(func() *http.Transport {
		return &http.Transport{
			DialContext:       u.dialAPI,
			TLSClientConfig:   &tls.Config{RootCAs: u.roots(), MinVersion: tls.VersionTLS12},
			ForceAttemptHTTP2: true,
			// Many requests share one HTTP/2 connection, and would all wait on a dead one.
			HTTP2:                  &http.HTTP2Config{SendPingTimeout: 30 * time.Second, PingTimeout: 15 * time.Second},
			TLSHandshakeTimeout:    lastDialTimeout,
			IdleConnTimeout:        time.Minute,
			MaxIdleConnsPerHost:    32,
			MaxResponseHeaderBytes: gatewayproto.MaxHeader,
		}
	})
	u.plainHTTP2 = sync.OnceValue(func() *http.Transport {
		t := &http.Transport{DialContext: u.dialAPI, Protocols: &http.Protocols{}, IdleConnTimeout: time.Minute, MaxResponseHeaderBytes: gatewayproto.MaxHeader}
		t.Protocols.SetUnencryptedHTTP2(true)
		return t
	})
	return u, nil
}

func (u *upstream) setProxy(text string) (err error) {
	text = strings.TrimRight(strings.TrimSpace(text), "/")
	if text == "" {
		return nil
	}
	if !strings.Contains(text, "://") { // as curl takes it
		text = "http://" + text
	}
	u.proxy, err = url.Parse(text)
	switch {
	case strings.Contains(text, "@"):
		return failure.Hint(errors.New("it holds a password, and the configuration is not kept secret"),
			"put USER:PASSWORD in a file that only you can read, and name that in proxy_key_file")
	case err != nil || u.proxy.Hostname() == "" || u.proxy.Path != "" || u.proxy.Scheme != "http" && u.proxy.Scheme != "https":
		return errors.New(`it is not a URL like "http://proxy.example.com:3128"`)
	}
	return nil
}

func (u *upstream) setAuthorization(file config.Path) error {
	if file == "" {
		return nil
	}
	login, err := readSecret(file)
	if err == nil && (!strings.Contains(login, ":") || strings.Contains(login, "\n")) {
		err = fmt.Errorf("%s must hold one line, USER:PASSWORD", file)
	}
	u.authorization = "Basic " + base64.StdEncoding.EncodeToString([]byte(login))
	return err
}

func (u *upstream) setDirect(entries []string) error {
	for _, entry := range entries {
		if strings.HasPrefix(entry, ".") { // as in NO_PROXY
			entry = "*" + entry
		}
		r, err := hosts.ParseRule(entry)
		if err != nil {
			return errors.New(strings.Replace(err.Error(), " in allow", "", 1))
		}
		if _, _, noPort := net.SplitHostPort(entry); noPort != nil {
			r.Ports = nil
		}
		u.direct = append(u.direct, r)
	}
	return nil
}

// setAuthorities keeps only the certificates, because the file may also hold a private key.
func (u *upstream) setAuthorities(file config.Path) error {
	if file == "" {
		return nil
	}
	f, err := os.Open(xdg.Expand(string(file)))
	if err != nil {
		return err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, gatewayproto.MaxAuthorities+1))
	if err != nil {
		return err
	} else if len(data) > gatewayproto.MaxAuthorities {
		return fmt.Errorf("%s is larger than %s", file, config.Size(gatewayproto.MaxAuthorities))
	}
	if _, err := x509.ParseCertificate(data); err == nil { // as Windows exports one
		data = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: data})
	}
	for block, rest := pem.Decode([]byte(plaintext.Clean(data))); block != nil; block, rest = pem.Decode(rest) {
		if block.Type == "CERTIFICATE" {
			u.authorities = append(u.authorities, pem.EncodeToMemory(block)...)
		}
	}
	if u.authorities == nil {
		return failure.Hint(fmt.Errorf("%s holds no certificate", file), "give a file with lines like -----BEGIN CERTIFICATE-----")
	}
	return nil
}

// isProxied reports whether connections to d go through the proxy.
func (u *upstream) isProxied(d hosts.Destination) bool {
	return u.proxy != nil && !d.IsLoopback() && !u.direct.Allow(d)
}

// RoundTrip sends a request to an API.
func (u *upstream) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme == "http" && isGRPC(r.Header) {
		return u.plainHTTP2().RoundTrip(r)
	}
	return u.transport().RoundTrip(r)
}

// dialAPI connects to an address that the configuration names.
func (u *upstream) dialAPI(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, lastDialTimeout)
	defer cancel()
	if d, err := hosts.Parse(address); err == nil && u.isProxied(d) {
		return u.connect(ctx, d)
	}
	return dialer.DialContext(ctx, network, address)
}

// connect has the proxy open a tunnel. Nothing of the proxy's answer but its status goes into
// an error, because an error page may quote the password.
func (u *upstream) connect(ctx context.Context, d hosts.Destination) (_ net.Conn, err error) {
	conn, err := dialer.DialContext(ctx, "tcp", hosts.OfURL(u.proxy))
	if err != nil {
		return nil, fmt.Errorf("upstream_proxy: %w", err)
	}
	if u.proxy.Scheme == "https" {
		conn = tls.Client(conn, &tls.Config{ServerName: u.proxy.Hostname(), RootCAs: u.roots(), MinVersion: tls.VersionTLS12})
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	defer func() {
		stop()
		if err != nil {
			conn.Close()
		}
	}()
	request := &http.Request{Method: http.MethodConnect, URL: &url.URL{Opaque: d.String()}, Host: d.String(), Header: http.Header{}}
	if u.authorization != "" {
		request.Header.Set("Proxy-Authorization", u.authorization)
	}
	if err := request.Write(conn); err != nil {
		return nil, fmt.Errorf("upstream_proxy: %w", err)
	}
	head := &io.LimitedReader{R: conn, N: gatewayproto.MaxHeader}
	from := bufio.NewReader(head)
	response, err := http.ReadResponse(from, request) //nolint:bodyclose // the body is the connection
	switch {
	case err != nil:
		return nil, errors.New("upstream_proxy did not answer CONNECT with HTTP")
	case response.StatusCode == http.StatusProxyAuthRequired:
		return nil, errors.New("upstream_proxy wants a login (status 407); put USER:PASSWORD in the file that proxy_key_file names")
	case response.StatusCode/100 != 2:
		return nil, fmt.Errorf("upstream_proxy answered CONNECT %s with status %d; if the host needs no proxy, add it to direct", d, response.StatusCode)
	}
	head.N = math.MaxInt64
	return proxied{conn, from}, nil
}

// proxied is a tunnel, some of whose bytes may have been read together with the proxy's answer.
type proxied struct {
	net.Conn
	from io.Reader
}

func (p proxied) Read(b []byte) (int, error) { return p.from.Read(b) }

func (p proxied) CloseWrite() error { return p.Conn.(relay.Conn).CloseWrite() }
