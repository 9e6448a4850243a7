package config

import (
	"crypto/tls"
	"crypto/x509"
	"os"
)

// TLS is a tls section.
type TLS struct {
	CAFile     Path   `key:"ca_file" doc:"PEM certificates to trust in place of the system's."`
	CertFile   Path   `key:"cert_file" doc:"A PEM client certificate, for mutual TLS. It is read again for each connection, so it can be renewed in place."`
	KeyFile    Path   `key:"key_file" doc:"Its PEM private key."`
	ServerName string `key:"server_name" doc:"The name to expect in the server's certificate, if it is not the host's."`

	roots *x509.CertPool
}

func (t *TLS) check(p *problems) {
	p.together("cert_file", "key_file")
	if t.CAFile != "" {
		t.roots = x509.NewCertPool()
		if pem, err := os.ReadFile(string(t.CAFile)); err != nil {
			p.add("ca_file", "%v", err)
		} else if !t.roots.AppendCertsFromPEM(withoutBOM(pem)) {
			p.add("ca_file", "holds no PEM certificate; it should start with -----BEGIN CERTIFICATE-----")
		}
	}
	if t.CertFile != "" && t.KeyFile != "" {
		if _, err := t.certificate(nil); err != nil {
			p.add("cert_file", "%v", err)
		}
	}
}

// Client returns the settings for a TLS client, or nil if t is nil.
func (t *TLS) Client() *tls.Config {
	if t == nil {
		return nil
	}
	c := &tls.Config{RootCAs: t.roots, ServerName: t.ServerName, MinVersion: tls.VersionTLS12}
	if t.CertFile != "" {
		c.GetClientCertificate = t.certificate
	}
	return c
}

func (t *TLS) certificate(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
	certPEM, err := os.ReadFile(string(t.CertFile))
	if err != nil {
		return nil, err
	}
	keyPEM, err := os.ReadFile(string(t.KeyFile))
	if err != nil {
		return nil, err
	}
	cert, err := tls.X509KeyPair(withoutBOM(certPEM), withoutBOM(keyPEM))
	return &cert, err
}
