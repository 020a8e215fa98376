package trial

import (
	"fmt"
	"io"
	"net"
	"os"
	"strings"
)

// The arguments of Run in a dev container. A build records its report in the image, and a sidecar serves its own.
const (
	RecordReport = "record"
	PrintReport  = "print"
	ServeReport  = "serve"
	FetchReport  = "fetch"

	reportAddress = "127.0.0.1:18099"
)

// trialInDevcontainer does what one of those arguments says.
func trialInDevcontainer(argument string) error {
	switch argument {
	case PrintReport:
		report, err := os.ReadFile("/report")
		fmt.Print(string(report))
		return err
	case FetchReport:
		conn, err := net.Dial("tcp", reportAddress)
		if err == nil {
			_, err = io.Copy(os.Stdout, conn)
		}
		return err
	}
	input, err := os.Open("/canaries")
	if err != nil {
		return err
	}
	var report strings.Builder
	if err := tryAll(input, &report); err != nil {
		return err
	}
	if argument == RecordReport {
		return os.WriteFile("/report", []byte(report.String()), 0o644)
	}
	listener, err := net.Listen("tcp", reportAddress)
	if err == nil {
		ServeToken(listener, report.String())
	}
	return err
}

// ServeToken answers every connection with token.
func ServeToken(listener net.Listener, token string) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		fmt.Fprintln(conn, token)
		conn.Close()
	}
}
