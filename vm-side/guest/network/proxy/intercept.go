package proxy

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/hosts"
	"qubicle/vm-side/sandbox"
)

// Authority signs the certificates of intercepted hosts. It is made for one command and only
// that command trusts it, so its key is worth nothing elsewhere.
type Authority struct {
	Certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	// issued has a *tls.Certificate for each host.
	issued sync.Map
}

func newAuthority() (a *Authority, err error) {
	a = &Authority{}
	a.key, err = ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := newTemplate("Qubicle, for one run")
	template.IsCA, template.MaxPathLenZero, template.KeyUsage = true, true, x509.KeyUsageCertSign|x509.KeyUsageCRLSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, a.key.Public(), a.key)
	if err == nil {
		a.Certificate, err = x509.ParseCertificate(der)
	}
	return a, err
}

func newTemplate(name string) *x509.Certificate {
	now := time.Now()
	return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotBefore: now.Add(-time.Hour), NotAfter: now.AddDate(1, 0, 0), BasicConstraintsValid: true}
}

func (a *Authority) certificateFor(host string) (*tls.Certificate, error) {
	if known, found := a.issued.Load(host); found {
		return known.(*tls.Certificate), nil
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := newTemplate("an intercepted host")
	template.KeyUsage, template.ExtKeyUsage = x509.KeyUsageDigitalSignature, []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}
	if address := net.ParseIP(host); address != nil {
		template.IPAddresses = []net.IP{address}
	} else {
		template.DNSNames = []string{host}
	}
	der, err := x509.CreateCertificate(rand.Reader, template, a.Certificate, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	certificate := &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
	a.issued.Store(host, certificate)
	return certificate, nil
}

// intercept returns a connection whose requests go to the gateway, which adds the credential.
func (p *Proxy) intercept(ctx context.Context, d hosts.Destination) (halfCloser, error) {
	client, server, err := sandbox.SocketPair(syscall.SOCK_STREAM)
	if err != nil {
		return nil, err
	}
	var ends [2]halfCloser
	for i, file := range []*os.File{client, server} {
		defer file.Close()
		conn, err := net.FileConn(file)
		if err != nil {
			return nil, err
		}
		ends[i] = conn.(*net.UnixConn)
	}
	if p.Intercepted[d.String()] != "http" {
		ends[1] = tls.Server(ends[1], &tls.Config{
			MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"},
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return p.Authority.certificateFor(d.Host) },
		})
	}
	// The connection may outlive the request for which it was made.
	go p.forwardRequests(context.WithoutCancel(ctx), ends[1], gatewayproto.StreamOrigin, d.String())
	return ends[0], nil
}

// readAuthorities returns the gateway's ca_file.
func (p *Proxy) readAuthorities(ctx context.Context) ([]byte, error) {
	s, err := p.open(ctx, gatewayproto.StreamAuthorities, "")
	if err != nil {
		return nil, err
	}
	defer s.Close()
	_ = s.SetReadDeadline(time.Now().Add(time.Minute)) // the stream is open
	return io.ReadAll(io.LimitReader(s, 2*gatewayproto.MaxAuthorities))
}
