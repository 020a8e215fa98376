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

	"qubicle/internal/untrusted"
)

// Print writes the log to w, escaped: all of it, or the records of one run.
func Print(w io.Writer, run string, asJSON bool) error {
	f, err := os.Open(Path())
	if os.IsNotExist(err) {
		return nil
	} else if err != nil {
		return err
	}
	defer f.Close()
	out, lines := bufio.NewWriter(w), bufio.NewScanner(f)
	lines.Buffer(nil, 16<<20)
	for lines.Scan() {
		// A full disk can leave half a line, with the next record behind it.
		line := lines.Bytes()[max(0, bytes.LastIndex(lines.Bytes(), []byte(`{"time":`))):]
		var record map[string]any
		decoder := json.NewDecoder(bytes.NewReader(line))
		if decoder.UseNumber(); decoder.Decode(&record) != nil || run != "" && record["run"] != run {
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
	var words []string
	for _, key := range []string{"time", "event", "decision"} {
		if value, ok := record[key]; ok {
			words = append(words, fmt.Sprint(value))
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
			words = append(words, key+"="+value)
		}
	}
	return untrusted.Line(strings.Join(words, " "))
}
