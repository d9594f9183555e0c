package registry

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"syscall"
	"time"

	"oras.land/oras-go/v2/registry/remote/auth"
	"oras.land/oras-go/v2/registry/remote/errcode"

	"github.com/keelet/keelet/internal/base/termtext"
)

// The kinds of failure that a caller may tell apart.
var (
	ErrNotFound    = errors.New("not found")
	ErrDenied      = errors.New("access denied")
	ErrUnavailable = errors.New("the registry is unavailable")
)

// maxMessage is how much of a server's own words an error has.
const maxMessage = 400

// serverError is one server's failure. It holds only text, and that has no secret.
type serverError struct {
	host, text string
	// kind may be nil.
	kind error
	// retry is set if the same request may soon succeed, and after is the delay that the server asks for.
	retry bool
	after time.Duration
}

func (e *serverError) Error() string { return e.host + ": " + e.text }
func (e *serverError) Unwrap() error { return e.kind }

// refusal describes an answer that is not a success, and closes it.
func (s *server) refusal(response *http.Response) *serverError {
	defer response.Body.Close()
	var body struct{ Errors errcode.Errors }
	_ = json.NewDecoder(io.LimitReader(response.Body, 16<<10)).Decode(&body) // The status says enough.
	_, token, _ := strings.Cut(response.Request.Header.Get("Authorization"), " ")
	e := s.status(response.StatusCode, body.Errors, token)
	if seconds, err := strconv.ParseUint(response.Header.Get("Retry-After"), 10, 31); err == nil {
		e.after = time.Duration(seconds) * time.Second
	}
	return e
}

func (s *server) status(code int, details errcode.Errors, token string) *serverError {
	e := &serverError{host: s.base.Host, text: fmt.Sprintf("%d %s", code, http.StatusText(code))}
	if len(details) > 0 && details[0].Message != "" {
		e.text += ": " + s.clean(details[0].Message, token)
	}
	switch {
	case code == http.StatusNotFound:
		e.kind = ErrNotFound
	case code == http.StatusUnauthorized, code == http.StatusForbidden:
		e.kind = ErrDenied
		if s.login == auth.EmptyCredential {
			e.text += "; the image does not exist, or needs a login"
		} else {
			e.text += "; the login is wrong, or gives no access to the image"
		}
	case code == http.StatusRequestTimeout, code == http.StatusTooManyRequests, code >= 500:
		e.kind, e.retry = ErrUnavailable, true
	}
	return e
}

// failure describes a request that got no answer, or lost it.
func (s *server) failure(err error) *serverError {
	if refused, ok := errors.AsType[*errcode.ErrorResponse](err); ok { // It is the token service's.
		return s.status(refused.StatusCode, refused.Errors, "")
	}
	if errors.Is(err, auth.ErrBasicCredentialNotFound) {
		return s.status(http.StatusUnauthorized, nil, "")
	}
	e := &serverError{host: s.base.Host}
	// The address that a redirect gives is often signed, so it is left out.
	if request, ok := errors.AsType[*url.Error](err); ok {
		err, e.kind, e.retry = request.Err, ErrUnavailable, true
	}
	e.text = s.clean(err.Error(), "")
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	lookup, _ := errors.AsType[*net.DNSError](err)
	operation, _ := errors.AsType[*net.OpError](err)
	switch {
	case untrusted:
		e.kind, e.retry = nil, false
		if s.hasHosts {
			e.text += `; to trust its authority, add ca = "FILE" to ` + s.dir + "/hosts.toml"
		} else {
			e.text += "; to trust its authority, put that certificate in " + s.dir + "/ca.crt"
		}
	case errors.Is(err, http.ErrSchemeMismatch):
		e.kind, e.retry = nil, false
		e.text = fmt.Sprintf(`it speaks plain HTTP; to allow that, put server = "http://%s" in %s/hosts.toml`, s.base.Host, s.dir)
	case operation != nil && operation.Op == "remote error": // It wants a client certificate, or another.
		e.kind, e.retry = nil, false
	case lookup != nil && lookup.IsNotFound, errors.Is(err, syscall.ENETUNREACH):
		e.retry = false
	}
	return e
}

// clean makes a server's words fit to show. A server may repeat what it was sent.
func (s *server) clean(text, token string) string {
	secrets := []string{token, s.login.Password, s.login.RefreshToken, s.login.AccessToken}
	if s.login.Password != "" {
		secrets = append(secrets, base64.StdEncoding.EncodeToString([]byte(s.login.Username+":"+s.login.Password)))
	}
	for _, values := range s.header {
		secrets = append(secrets, values...)
	}
	for _, secret := range secrets {
		if secret != "" {
			text = strings.ReplaceAll(text, secret, "[hidden]")
		}
	}
	if len(text) > maxMessage {
		text = strings.ToValidUTF8(text[:maxMessage], "") + "..."
	}
	return termtext.Line(text)
}
