import io.partwise.Partwise;
import java.math.BigDecimal;
import java.time.Instant;
import java.time.LocalDate;

/** For copy-java.toml: every column becomes a Java value, and one changes. */
public class Interest {
  record Member(
      long id,
      String name,
      String email,
      BigDecimal balance,
      LocalDate birthDate,
      Instant joinedAt,
      boolean active,
      String profile) {}

  static Member credit(Member it) {
    BigDecimal balance = it.balance().add(BigDecimal.ONE);
    return new Member(
        it.id(),
        it.name(),
        it.email(),
        balance,
        it.birthDate(),
        it.joinedAt(),
        it.active(),
        it.profile());
  }

  /** Partwise starts it, once for each slot. */
  public static void main(String[] arguments) {
    Partwise.processor(Member.class, Interest::credit).run();
  }
}
