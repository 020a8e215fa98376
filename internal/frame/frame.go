// Package frame is the one message format of all our protocols: a 32-bit
// big-endian length, then that many bytes of JSON.
package frame

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
)

// ErrMalformed marks a frame that is too large or not valid, as opposed to a broken connection.
var ErrMalformed = errors.New("malformed message")

// Write sends message in a single call to w.Write.
func Write(w io.Writer, message any) error {
	body, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return WriteBytes(w, body)
}

// WriteBytes is Write without the JSON.
func WriteBytes(w io.Writer, body []byte) error {
	_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(body))), body...))
	return err
}

// Read reads one frame of at most limit bytes, and nothing after it. An unknown field is an error,
// since it may be a restriction. It returns io.EOF only if r ends between frames.
func Read(r io.Reader, limit int, untrustedMessage any) error {
	untrustedBody, err := ReadBytes(r, limit)
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(untrustedBody))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(untrustedMessage); err != nil {
		return fmt.Errorf("%w: %.200s", ErrMalformed, err.Error())
	} else if _, err := decoder.Token(); err != io.EOF {
		return fmt.Errorf("%w: more follows its value", ErrMalformed)
	}
	return nil
}

// ReadBytes is Read without the JSON.
func ReadBytes(r io.Reader, limit int) ([]byte, error) {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, err
	}
	untrustedSize := binary.BigEndian.Uint32(header[:])
	if int64(untrustedSize) > int64(limit) {
		return nil, fmt.Errorf("%w: %d bytes where at most %d are allowed", ErrMalformed, untrustedSize, limit)
	}
	untrustedBody := make([]byte, untrustedSize)
	if _, err := io.ReadFull(r, untrustedBody); err != nil {
		if err == io.EOF {
			err = io.ErrUnexpectedEOF
		}
		return nil, err
	}
	return untrustedBody, nil
}
