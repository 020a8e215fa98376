package vault

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"golang.org/x/crypto/ssh"

	"qubicle/internal/frame"
)

// These are the agent protocol messages that the vault uses. Any other request fails.
const (
	msgFailure   = 5
	msgSuccess   = 6
	msgListKeys  = 11
	msgSign      = 13
	msgExtension = 27
)

const (
	flagRSASHA256 = 2
	flagRSASHA512 = 4
	sessionBind   = "session-bind@openssh.com"
	maxSessionID  = 128
)

type keyList struct {
	Count uint32 `sshtype:"12"`
	Keys  []byte `ssh:"rest"`
}

type keyEntry struct {
	Blob    []byte
	Comment string
	Rest    []byte `ssh:"rest"`
}

type signRequest struct {
	Blob  []byte `sshtype:"13"`
	Data  []byte
	Flags uint32
}

type signResponse struct {
	Signature []byte `sshtype:"14"`
}

type bindRequest struct {
	Name       string `sshtype:"27"`
	HostKey    []byte
	SessionID  []byte
	Signature  []byte
	Forwarding bool
}

// session is an SSH session whose host has proved its key.
type session struct {
	id      []byte
	hostKey ssh.PublicKey
}

// agentConn is one client connection, with a connection of its own to the real
// agent, which keeps its destination constraints per connection.
type agentConn struct {
	*Vault
	backend backend
	session *session
}

// serveAgent answers the messages in order. Whatever it sends to the real agent is rebuilt from
// checked fields.
func (v *Vault) serveAgent(ctx context.Context, conn io.ReadWriter, notice func(string)) error {
	call := ctx // its end closes conn, perhaps before it reaches the context below
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// Reading ahead detects a client that has disconnected, so that its prompt can be withdrawn. A
	// client that has only half-closed still gets its answers.
	untrustedMessages := make(chan []byte)
	go func() {
		defer close(untrustedMessages)
		for ctx.Err() == nil {
			untrustedMessage, err := frame.ReadBytes(conn, MaxMessage)
			if err == io.EOF {
				return
			} else if err != nil {
				cancel(errors.New("the client went away, or sent too much"))
				return
			}
			select {
			case untrustedMessages <- untrustedMessage:
			case <-ctx.Done():
			}
		}
	}()
	c := &agentConn{Vault: v}
	for untrustedMessage := range untrustedMessages {
		reply, err := c.answer(ctx, untrustedMessage)
		if err != nil {
			reply = []byte{msgFailure}
			notice(err.Error())
		}
		if err := frame.WriteBytes(conn, reply); err != nil {
			return err
		}
	}
	return cmp.Or(context.Cause(call), context.Cause(ctx))
}

func (c *agentConn) answer(ctx context.Context, untrustedMessage []byte) (reply []byte, err error) {
	if len(untrustedMessage) == 0 || !slices.Contains([]byte{msgListKeys, msgSign, msgExtension}, untrustedMessage[0]) {
		return nil, c.Log.Decide("request", errors.New("the vault only lists keys and signs"), "type", fmt.Sprintf("%.1x", untrustedMessage))
	}
	if c.backend.ReadWriteCloser == nil {
		c.backend, err = dialBackend(ctx, c.Profile.Vault)
		if err != nil {
			return nil, c.Log.Decide("request", err)
		}
	}
	switch untrustedMessage[0] {
	case msgListKeys:
		return c.list()
	case msgSign:
		return c.sign(ctx, untrustedMessage)
	}
	var untrustedBind bindRequest
	if ssh.Unmarshal(untrustedMessage, &untrustedBind) != nil || untrustedBind.Name != sessionBind {
		_ = c.Log.Decide("request", errors.New("an unknown extension"))
		return []byte{msgFailure}, nil //nolint:nilerr // clients try extensions to see if they exist, which needs no notice
	}
	if err := c.bind(untrustedBind); err != nil {
		return nil, c.Log.Decide("bind", err)
	}
	return []byte{msgSuccess}, nil
}

func (c *agentConn) list() ([]byte, error) {
	all, err := c.backend.keys()
	keys := c.usableKeys(all)
	if err := c.Log.Decide("list", err, "keys", len(keys)); err != nil {
		return nil, err
	}
	list := keyList{Count: uint32(len(keys))}
	for _, key := range keys {
		list.Keys = append(list.Keys, ssh.Marshal(keyEntry{Blob: key.Blob, Comment: key.Comment})...)
	}
	return ssh.Marshal(list), nil
}

// bind checks that the host key signed the session's ID, as it does in the key exchange.
func (c *agentConn) bind(untrustedBind bindRequest) error {
	if c.session != nil {
		return errors.New("this connection is already bound to a session")
	}
	var untrustedSignature ssh.Signature
	hostKey, err := ssh.ParsePublicKey(untrustedBind.HostKey)
	if err != nil || len(untrustedBind.SessionID) == 0 || len(untrustedBind.SessionID) > maxSessionID ||
		ssh.Unmarshal(untrustedBind.Signature, &untrustedSignature) != nil || hostKey.Verify(untrustedBind.SessionID, &untrustedSignature) != nil {
		return errors.New("the host did not prove its key")
	}
	bound := untrustedBind
	if !bound.Forwarding { // a forwarded agent is bound again, to the session that it is used for
		c.session = &session{bound.SessionID, hostKey}
	}
	_, err = c.backend.call(ssh.Marshal(bound)) // an agent without this extension refuses it, which is harmless
	return err
}

func (c *agentConn) sign(ctx context.Context, untrustedMessage []byte) ([]byte, error) {
	var untrustedRequest signRequest
	if ssh.Unmarshal(untrustedMessage, &untrustedRequest) != nil || untrustedRequest.Flags&^(flagRSASHA256|flagRSASHA512) != 0 {
		return nil, c.Log.Decide("sign", errors.New("the request is malformed"))
	}
	r, err := parseSignRequest(untrustedRequest, c.session)
	if err != nil {
		return nil, c.Log.Decide("sign", err, "key", r.Key)
	}
	if c.session != nil && r.HostKey != "" {
		r.hosts = c.knownAs(c.session.hostKey)
		if len(r.hosts) > 0 {
			r.Host = r.hosts[0]
		}
	}
	if err := c.authorize(ctx, r); err != nil {
		return nil, err
	}
	checked := untrustedRequest
	signature, err := c.backend.sign(checked.Blob, checked.Data, checked.Flags)
	if err != nil {
		return nil, c.Log.Decide("sign", err, "key", r.Key)
	}
	return ssh.Marshal(signResponse{signature}), nil
}
