package network

import (
	"crypto/x509"
	"encoding/pem"
	"os"
	"slices"
	"strconv"

	pkcs12 "software.sslmate.com/src/go-pkcs12"

	"qubicle/vm-side/sandbox/launch"
)

// systemBundles are where Debian and Fedora keep the authorities that they trust.
var systemBundles = []string{"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem"}

// bundleVariables each name the only bundle that some programs then read.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
}

// addAuthorities makes programs trust the run's authority and those of the gateway's ca_file,
// besides the system's. It returns the options with which the JVM does.
func (c *jobConfig) addAuthorities() (jvmOptions string, err error) {
	extra := slices.Clone(c.proxy.Authorities)
	if c.proxy.Authority != nil {
		extra = append(extra, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.proxy.Authority.Certificate.Raw})...)
	}
	if len(extra) == 0 {
		return "", nil
	}
	bundle := extra
	for _, path := range systemBundles {
		if system, err := os.ReadFile(path); err == nil {
			bundle = slices.Concat(extra, system)
			break
		}
	}
	var entries []pkcs12.TrustStoreEntry
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		entries = append(entries, pkcs12.TrustStoreEntry{Cert: &x509.Certificate{Raw: block.Bytes}, FriendlyName: strconv.Itoa(len(entries))})
	}
	store, err := pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
	const bundlePath, extraPath, storePath = launch.ServiceDir + "/ca-bundle.pem", launch.ServiceDir + "/ca.pem", launch.ServiceDir + "/truststore.p12"
	c.file(bundlePath, string(bundle))
	c.file(extraPath, string(extra))
	c.file(storePath, string(store))
	for _, name := range bundleVariables {
		c.env(name + "=" + bundlePath)
	}
	c.env("NODE_EXTRA_CA_CERTS="+extraPath, "DENO_CERT="+extraPath)
	return " -Djavax.net.ssl.trustStore=" + storePath, err
}
