package gateway

import (
	"bytes"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"qubicle/internal/config"
	"qubicle/internal/pattern"
)

// maxForm is the size of the largest form that is sent to an intercepted API.
const maxForm = 8 << 20

// formOverride finds a field named _method in both encodings of a form.
var formOverride = pattern.Lazy(`(?i)(^|[&;\[ "=:])[_.]method($|[=&;\[\] "\r\n])`)

// checkForm refuses a POST whose form names another method, which Rails and PHP frameworks obey.
func (x *exchange) checkForm() error {
	r := x.request
	kind := strings.ToLower(strings.Join(r.Header.Values("Content-Type"), ","))
	isForm := kind == "" || strings.Contains(kind, "form-") || strings.Contains(kind, "multipart/")
	if !x.api.intercepted || x.api.format != "" || r.Method != http.MethodPost || !isForm || r.ContentLength == 0 {
		return nil
	}
	if x.readBody(maxForm) != nil {
		return fmt.Errorf("the form cannot be checked: it must arrive whole, and have at most %s", config.Size(maxForm))
	}
	decoded := percentEscape().ReplaceAllFunc(bytes.ReplaceAll(x.body, []byte("+"), []byte(" ")), func(escape []byte) []byte {
		b, _ := hex.DecodeString(string(escape[1:])) // the pattern matches only hexadecimal digits
		return b
	})
	if formOverride().Match(decoded) {
		return errors.New("the form has a field _method, and no rule can allow that; send the method itself")
	}
	return nil
}

var percentEscape = pattern.Lazy(`%[0-9A-Fa-f]{2}`)
