package example;

import java.math.BigDecimal;
import java.math.RoundingMode;
import java.time.LocalDate;
import java.util.Map;
import org.springframework.batch.item.ItemProcessor;
import org.springframework.batch.item.validator.ValidationException;

/** As it was in the Spring Batch job. It knows nothing of Partwise. */
public class TaxProcessor implements ItemProcessor<TaxProcessor.Order, TaxProcessor.Invoice> {
  /** A row of the table sale. */
  public record Order(long id, String country, BigDecimal netAmount, LocalDate placedOn) {}

  /** A row of the table invoice. */
  public record Invoice(long orderId, BigDecimal tax, LocalDate dueOn) {}

  private static final Map<String, BigDecimal> RATES =
      Map.of("DE", new BigDecimal("0.19"), "KR", new BigDecimal("0.10"));

  @Override
  public Invoice process(Order order) {
    if (order.netAmount().signum() == 0) {
      System.out.println("order " + order.id() + " is free, and gets no invoice");
      return null;
    }
    BigDecimal rate = RATES.get(order.country());
    if (rate == null) {
      throw new ValidationException("no tax rate for " + order.country());
    }
    BigDecimal tax = order.netAmount().multiply(rate).setScale(2, RoundingMode.HALF_UP);
    return new Invoice(order.id(), tax, order.placedOn().plusDays(30));
  }
}
