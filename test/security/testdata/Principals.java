import java.io.*;
import java.security.cert.*;
import java.util.*;
import org.apache.kafka.common.security.ssl.SslPrincipalMapper;

/** Reads lines of a certificate and mapping rules, and prints the name that Kafka gives. All are in base64. */
public class Principals {
    public static void main(String[] args) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = in.readLine()) != null; ) {
            String[] fields = line.split(" ");
            var der = new ByteArrayInputStream(Base64.getDecoder().decode(fields[0]));
            var cert = (X509Certificate) CertificateFactory.getInstance("X.509").generateCertificate(der);
            var mapper = SslPrincipalMapper.fromRules(new String(Base64.getDecoder().decode(fields[1]), "UTF-8"));
            String name;
            try {
                name = "User:" + mapper.getName(cert.getSubjectX500Principal().getName());
            } catch (SslPrincipalMapper.NoMatchingRule e) {
                name = "refused";
            }
            System.out.println(Base64.getEncoder().encodeToString(name.getBytes("UTF-8")));
        }
    }
}
