package archive

import (
	"bytes"
	"io"
	"runtime"
	"sync"

	"golang.org/x/sync/errgroup"
)

// A batch is handed over once it has this many files or bytes. A larger file joins none.
const batchFiles, batchBytes = 256, 1 << 20

// batches makes small files on all processors, while the archive is being read.
type batches struct {
	Style
	making errgroup.Group
	files  []batchedFile
	// content has that of files, one after another. spare has the buffers of batches that are done.
	content *bytes.Buffer
	spare   sync.Pool
}

type batchedFile struct {
	place
	header *Header
}

func newBatches(style Style) *batches {
	b := &batches{Style: style, content: new(bytes.Buffer), spare: sync.Pool{New: func() any { return new(bytes.Buffer) }}}
	b.making.SetLimit(runtime.GOMAXPROCS(0))
	return b
}

// takes is false for nil.
func (b *batches) takes(header *Header) bool {
	return b != nil && header.Typeflag == File && header.Size <= batchBytes
}

func (b *batches) add(at place, header *Header, content io.Reader) error {
	if _, err := b.content.ReadFrom(content); err != nil {
		return err
	}
	b.files = append(b.files, batchedFile{at, header})
	if len(b.files) == batchFiles || b.content.Len() >= batchBytes {
		b.handOver()
	}
	return nil
}

func (b *batches) handOver() {
	files, content := b.files, b.content
	b.files, b.content = nil, b.spare.Get().(*bytes.Buffer)
	b.content.Reset()
	b.making.Go(func() error {
		defer b.spare.Put(content)
		maker := Maker{Style: b.Style, buffer: make([]byte, 64<<10)}
		defer maker.Close()
		for _, file := range files {
			if err := maker.Make(file.root, file.name, file.header, bytes.NewReader(content.Next(int(file.header.Size)))); err != nil {
				return err
			}
		}
		return nil
	})
}

// finish returns when all files are made. It does nothing for nil.
func (b *batches) finish() error {
	if b == nil {
		return nil
	}
	b.handOver()
	return b.making.Wait()
}
