package faults

import (
	"bytes"
	"compress/zlib"
	"context"
	"crypto/sha1"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"sync"

	"qubicle/internal/frame"
	"qubicle/qrexec-services/mux"
	"qubicle/qrexec-services/qrexec"
	"qubicle/test/harness"
)

// fakeGuest is a rooted disposable. It speaks the protocol from the documentation,
// and shares no code with the guest but the framing.
type fakeGuest struct {
	conn    *cuttableConn
	link    *mux.Session
	streams map[byte]*mux.Stream
}

func init() {
	harness.Helpers["fake-guest"] = func(args []string) error {
		d, err := acceptCall(func(_ *fakeGuest, stream *mux.Stream, _ byte) { _, _ = io.Copy(io.Discard, stream) })
		if err != nil {
			return err
		}
		go attacks[args[0]].do(d)
		<-d.link.CloseChan()
		return nil
	}
}

// acceptCall greets the caller, and has read consume each of the first streams.
func acceptCall(read func(d *fakeGuest, stream *mux.Stream, kind byte)) (*fakeGuest, error) {
	conn, err := qrexec.Stdio()
	if err != nil {
		return nil, err
	}
	if err := qrexec.Greet(conn, "qubicle.Run", 2); err != nil {
		return nil, err
	}
	d := &fakeGuest{conn: &cuttableConn{ReadWriteCloser: conn}, streams: map[byte]*mux.Stream{}}
	d.link, err = mux.Service(d.conn)
	if err != nil {
		return nil, err
	}
	for range 5 {
		stream, err := d.link.AcceptStream()
		if err != nil {
			return nil, err
		}
		kind, _ := mux.Kind(stream)
		d.streams[kind] = stream
	}
	for kind, stream := range d.streams {
		go read(d, stream, kind)
	}
	return d, nil
}

// cuttableConn is a connection that can end with bytes that nothing else follows.
type cuttableConn struct {
	io.ReadWriteCloser
	mu sync.Mutex
}

func (c *cuttableConn) Write(p []byte) (int, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.ReadWriteCloser.Write(p)
}

func (c *cuttableConn) cut(last []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, _ = c.ReadWriteCloser.Write(last)
	c.Close()
}

type fields map[string]any

func (d *fakeGuest) sendEvents(events ...fields) {
	for _, event := range events {
		_ = frame.Write(d.streams['c'], event)
	}
}

func (d *fakeGuest) open(kind byte) *mux.Stream {
	stream, err := mux.Open(context.Background(), d.link, kind)
	if err != nil {
		os.Exit(0)
	}
	return stream
}

// finish says that the command ran, and returns a header and packs.
func (d *fakeGuest) finish(header fields, packs ...[]byte) *mux.Stream {
	d.sendEvents(fields{"kind": "started"}, fields{"kind": "exited"})
	_, _ = d.streams['1'].CloseWrite(), d.streams['2'].CloseWrite()
	return d.send('r', header, packs...)
}

func (d *fakeGuest) send(kind byte, header fields, packs ...[]byte) *mux.Stream {
	stream := d.open(kind)
	_ = frame.Write(stream, header)
	for _, pack := range packs {
		_, _ = stream.Write(pack)
	}
	return stream
}

// returns is an attack that sends the tree which build makes.
func returns(build func(p *packer) string) func(*fakeGuest) {
	return func(d *fakeGuest) {
		var p packer
		tree := build(&p)
		_ = d.finish(fields{"tree": tree}, p.pack()).CloseWrite()
	}
}

// packer writes objects that git itself would refuse to.
type packer struct {
	count int
	body  bytes.Buffer
}

func (p *packer) header(kind byte, size int) {
	p.count++
	b := kind<<4 | byte(size&15)
	for size >>= 4; size > 0; size >>= 7 {
		p.body.WriteByte(b | 0x80)
		b = byte(size & 0x7f)
	}
	p.body.WriteByte(b)
}

func (p *packer) deflate(content []byte) {
	w := zlib.NewWriter(&p.body)
	_, _ = w.Write(content)
	w.Close()
}

func (p *packer) object(kind string, content []byte) string {
	p.header(map[string]byte{"commit": 1, "tree": 2, "blob": 3}[kind], len(content))
	p.deflate(content)
	return fmt.Sprintf("%x", sha1.Sum(append(fmt.Appendf(nil, "%s %d\x00", kind, len(content)), content...)))
}

func (p *packer) blob(content string) string { return p.object("blob", []byte(content)) }

// tree takes "MODE NAME" and an object name for each entry.
func (p *packer) tree(entries ...string) string {
	var content []byte
	for i := 0; i < len(entries); i += 2 {
		id, _ := hex.DecodeString(entries[i+1])
		content = append(append(append(content, entries[i]...), 0), id...)
	}
	return p.object("tree", content)
}

// repeated is 2^depth copies of an entry, in a few hundred bytes.
func (p *packer) repeated(tree string, depth int) string {
	for range depth {
		tree = p.tree("40000 a", tree, "40000 b", tree)
	}
	return tree
}

func (p *packer) pack() []byte {
	pack := append(binary.BigEndian.AppendUint32([]byte("PACK\x00\x00\x00\x02"), uint32(p.count)), p.body.Bytes()...)
	sum := sha1.Sum(pack)
	return append(pack, sum[:]...)
}
