package audit

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
)

// Print writes the log to w, escaped: all of it, or the records of one run. It
// reports each incomplete record on stderr, under the given program name.
func Print(w, stderr io.Writer, program, run string, asJSON bool) error {
	f, err := os.Open(Path())
	if os.IsNotExist(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	out, lines := bufio.NewWriter(w), bufio.NewScanner(f)
	lines.Buffer(nil, 16<<20)
	for number := 1; lines.Scan(); number++ {
		// A full disk can leave half a line, with the next record behind it.
		line := lines.Bytes()[max(0, bytes.LastIndex(lines.Bytes(), []byte(`{"time":`))):]
		var record map[string]any
		decoder := json.NewDecoder(bytes.NewReader(line))
		decoder.UseNumber()
		err := decoder.Decode(&record)
		line = line[:decoder.InputOffset()]
		if err != nil || len(line) < len(bytes.TrimSpace(lines.Bytes())) {
			failure.Print(stderr, program, fmt.Sprintf("%s:%d: skipped an incomplete record; check whether the disk was full", Path(), number))
		}
		if err != nil || run != "" && record["run"] != run {
			continue
		}
		if asJSON {
			fmt.Fprintln(out, untrusted.JSON(string(line)))
		} else {
			fmt.Fprintln(out, describe(record))
		}
	}
	if err := lines.Err(); err != nil {
		return err
	}
	return out.Flush()
}

func describe(record map[string]any) string {
	var parts []string
	for _, key := range []string{"time", "event", "decision"} {
		if value, ok := record[key]; ok {
			parts = append(parts, fmt.Sprint(value))
			delete(record, key)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(record)) {
		value := fmt.Sprint(record[key])
		if list, ok := record[key].([]any); ok {
			value = fmt.Sprintf("%q", list)
		} else if strings.ContainsAny(value, ` "=`) {
			value = fmt.Sprintf("%q", value)
		}
		if value != "" {
			parts = append(parts, key+"="+value)
		}
	}
	return untrusted.Line(strings.Join(parts, " "))
}
